package store

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/repo"
	"mstore/internal/repo/catalog"
	"mstore/internal/scan"
	"mstore/internal/upkeep"
	"mstore/merkle"
)

// maxProblems bounds a Verdict. Past it, each further version gets one problem.
const maxProblems = 100_000

// VerifyOptions adjust [Store.Verify].
type VerifyOptions struct {
	// ReadOnly leaves the store untouched. Otherwise damaged copies are marked
	// there, so that adding or pushing good bytes replaces them.
	ReadOnly bool
	Progress Progress
}

// Verify restores the version that ref names, and derives its root again from the
// bytes. If ref is empty it does so for every version, and also reads every byte
// of every pack, record and log. It uses neither the index nor any other cache.
// Damage is reported in the Verdict; an error means that the check could not be made.
func (s *Store) Verify(ctx context.Context, ref string, opts VerifyOptions) (*Verdict, error) {
	r, err := s.repo().Uncached(ctx, !opts.ReadOnly)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	v := &verifier{ctx: ctx, repo: r, progress: opts.Progress, Verdict: Verdict{Problems: []Problem{}}, checked: map[merkle.ID][]Problem{}}
	if ref == "" {
		err = v.store()
	} else {
		err = v.one(ref)
	}
	if errors.Is(err, ErrCorrupt) {
		v.Problems, err = append(v.Problems, Problem{Version: ref, Reason: err.Error()}), nil
	}
	v.OK = len(v.Problems) == 0
	if err != nil {
		return nil, err
	}
	return &v.Verdict, nil
}

type verifier struct {
	ctx      context.Context
	repo     *repo.Repo
	progress work.Progress
	meter    *work.Meter
	checked  map[merkle.ID][]Problem // by root
	Verdict
}

func (v *verifier) one(ref string) error {
	found, err := repo.As[Store](v.repo).resolve(v.ctx, ref)
	if err != nil {
		return err
	}
	v.meter = v.progress.Start("verifying", found.Size)
	view := v.repo.View(v.ctx)
	problems, err := v.restore(view, found.Root)
	v.report(ref, problems)
	if len(problems) == 0 {
		for _, damage := range view.Damage() {
			v.Notes = append(v.Notes, damage.Error()+", which this version can do without; `mstore repair` clears it")
		}
	}
	return err
}

func (v *verifier) store() error {
	if err := checkExists(v.ctx, v.repo); err != nil {
		return err
	}
	scrubbed, err := upkeep.Scrub(v.ctx, v.repo, v.progress)
	if err != nil {
		return err
	}
	damagedRecords, size, err := v.records(scrubbed.Models)
	if err != nil {
		return err
	}
	v.meter = v.progress.Start("verifying", size)
	for _, m := range scrubbed.Models {
		tags := m.TagsByRoot()
		for _, version := range m.Versions {
			problems, done := v.checked[version.Root]
			if !done {
				if problems, err = v.restore(v.repo.View(v.ctx), version.Root); err != nil {
					return err
				}
				v.checked[version.Root] = problems
			}
			if err := damagedRecords[version.Record]; err != nil {
				problems = append(slices.Clip(problems), Problem{Reason: err.Error()})
			}
			if len(problems) > 0 && !v.removed(m.Name, version) {
				v.report(catalog.RefAmong(m.Name, version.Root, tags[version.Root]).String(), problems)
			}
		}
	}
	v.Notes = append(v.Notes, scrubbed.Notes...)
	flawed, err := v.repo.CheckShared(v.ctx)
	if err != nil {
		return err
	}
	for _, path := range flawed[:min(len(flawed), maxProblems)] {
		v.Notes = append(v.Notes, "the store's file "+path+" is damaged; it is only a cache, and `mstore repair` replaces it")
	}
	whole := len(v.Problems) == 0
	for _, flaw := range scrubbed.Flaws[:min(len(scrubbed.Flaws), maxProblems)] {
		if whole && flaw.Harmless {
			v.Notes = append(v.Notes, flaw.Err.Error()+"; no version is harmed, and `mstore repair` clears it")
		} else {
			v.Problems = append(v.Problems, Problem{Reason: flaw.Err.Error()})
		}
	}
	return nil
}

// records returns the damage to each record that has some, and the size of all roots.
func (v *verifier) records(models []*catalog.Model) (damaged map[string]error, size int64, err error) {
	damaged = map[string]error{}
	counted := map[merkle.ID]bool{}
	for _, m := range models {
		records, errs, err := v.repo.Records(v.ctx, m)
		if err != nil {
			return nil, 0, err
		}
		for i, version := range m.Versions {
			if errs[i] != nil {
				damaged[version.Record] = errs[i]
			} else if !counted[version.Root] {
				counted[version.Root], size = true, size+records[i].Size
			}
		}
	}
	return damaged, size, nil
}

// removed reports whether a version has gone since the check began, so that gc was free to take it.
func (v *verifier) removed(name string, version catalog.Version) bool {
	m, err := v.repo.Catalog().Model(v.ctx, name)
	if err != nil {
		return false
	}
	now := m.Version(version.Root)
	return now == nil || now.Record != version.Record
}

func (v *verifier) report(ref string, problems []Problem) {
	if len(problems) > 1 && len(v.Problems)+len(problems) > maxProblems {
		problems = []Problem{{Reason: fmt.Sprintf("it has %d problems, such as: %s", len(problems), problems[0].Reason)}}
	}
	for _, p := range problems {
		p.Version = ref
		v.Problems = append(v.Problems, p)
	}
}

// restore reads a version as if its files were being added, and compares the root.
func (v *verifier) restore(view *repo.View, root merkle.ID) ([]Problem, error) {
	tree, err := merkle.Load(view, root)
	if errors.Is(err, ErrTooNew) {
		return nil, fault.WithHint(err, "upgrade mstore")
	} else if errors.Is(err, ErrCorrupt) || errors.Is(err, merkle.ErrInvalid) {
		return []Problem{{Reason: "its tree cannot be read: " + err.Error()}}, nil
	} else if err != nil {
		return nil, err
	}
	v.CheckedBytes += tree.Size()
	var scanned *scan.Scanned
	listing, err := scan.ListInputs(v.ctx, root.Short(), scan.InputsOf(view, tree, nil), scan.ListOptions{AllowDamaged: true, Scheme: tree.Scheme})
	if err == nil {
		scanned, err = listing.Scan(v.ctx, scan.Visitor{}, v.meter)
	}
	if err == nil && scanned.Root == root {
		return nil, nil
	} else if err != nil && !errors.Is(err, ErrCorrupt) {
		return nil, err
	}
	if problems, err := locate(view, tree); len(problems) > 0 || err != nil {
		return problems, err
	}
	if err != nil {
		return []Problem{{Reason: err.Error()}}, nil
	}
	return []Problem{{Reason: "its tree does not describe its bytes, whose root is " + scanned.Root.String()}}, nil
}

// locate names each place in a version whose chunk cannot be restored.
func locate(view *repo.View, tree *merkle.Version) (problems []Problem, err error) {
	ids, names := map[merkle.ID]bool{}, map[merkle.ID][]string{}
	for _, f := range tree.Files {
		for _, c := range f.Chunks() {
			ids[c.ID] = true
		}
	}
	for _, set := range tree.Sets {
		for _, t := range set.Tensors {
			names[t.ID] = append(names[t.ID], t.Name)
		}
	}
	failed, err := view.Unreadable(slices.Collect(maps.Keys(ids)))
	for _, f := range tree.Files {
		var offset int64
		seen := map[merkle.ID]bool{}
		for _, piece := range f.Layout {
			t := piece.Tensor
			if t == nil {
				if why := failed[piece.Chunk.ID]; why != nil {
					problems = append(problems, Problem{File: f.Path, Reason: fmt.Sprintf("%d bytes from offset %d: %v", piece.Chunk.Size, offset, why)})
				}
				offset += int64(piece.Chunk.Size)
				continue
			}
			for i, c := range t.Chunks {
				if why := failed[c.ID]; why != nil && !seen[t.ID] {
					for _, name := range slices.Compact(slices.Sorted(slices.Values(names[t.ID]))) {
						problems = append(problems, Problem{File: f.Path, Tensor: name, Chunk: &i, Reason: why.Error()})
					}
				}
			}
			offset, seen[t.ID] = offset+t.Size, true
		}
	}
	return problems, err
}
