package store

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"mstore/internal/lib/fault"
	"mstore/internal/repo/catalog"
	"mstore/merkle"
)

// RemoveOptions adjust [Store.Remove].
type RemoveOptions struct {
	All    bool // a bare NAME means all its versions
	DryRun bool // work out the result, and change nothing
}

// Removed is what [Store.Remove] or [Store.Prune] took away. Their data stays until [Store.GC].
type Removed struct {
	Versions []RemovedVersion `json:"removed"`
	Untagged []string         `json:"untagged"` // NAME:TAG, of versions that stay
	Kept     int              `json:"kept"`     // how many versions those models still have
	Slimmed  []SlimmedVersion `json:"slimmed"`
	Notes    []string         `json:"notes,omitempty"` // such as why a version was kept
}

// A RemovedVersion is a version that a model no longer has.
type RemovedVersion struct {
	Ref  string    `json:"ref"`
	Root merkle.ID `json:"root"`
	Tags []string  `json:"tags"`
}

// A removal decides, from a model as it is, which tags and versions go.
type removal struct {
	name   string
	op     catalog.Op
	decide func(*catalog.Model) (decision, error)
}

// A decision is what goes from one model.
type decision struct {
	tags  []string
	roots []merkle.ID
	notes []string
}

// Remove removes NAME@ROOT, or the tag NAME:TAG and with its last tag the version.
// The tag latest keeps no version alive, and moves to the newest that is left.
// If any ref is wrong or protected, nothing is removed.
func (s *Store) Remove(ctx context.Context, refs []string, opts RemoveOptions) (*Removed, error) {
	var removals []removal
	byName := map[string][]catalog.Ref{}
	for _, text := range refs {
		ref, err := catalog.ParseRef(text)
		if err != nil {
			return nil, err
		}
		if ref.Tag+ref.Root == "" && !opts.All {
			return nil, fault.WithHint(fault.Errorf(ErrUsage, "%s names a whole model", ref), fmt.Sprintf("remove one version with %s:TAG, or every version with --all", ref))
		}
		if byName[ref.Name] == nil {
			decide := func(m *catalog.Model) (decision, error) { return decideByRefs(m, byName[m.Name]) }
			removals = append(removals, removal{ref.Name, catalog.OpRemove, decide})
		}
		byName[ref.Name] = append(byName[ref.Name], ref)
	}
	removed, err := s.remove(ctx, removals, true)
	if err != nil || opts.DryRun {
		return removed, err
	}
	return s.remove(ctx, removals, false)
}

// decideByRefs returns the tags and versions that go with refs.
func decideByRefs(m *catalog.Model, refs []catalog.Ref) (d decision, err error) {
	named := map[string]bool{catalog.Latest: true}
	for _, ref := range refs {
		named[ref.Tag] = true
	}
	tagsOf := m.TagsByRoot()
	for _, ref := range refs {
		v, err := m.Resolve(ref)
		if err != nil {
			return d, err
		}
		others := slices.DeleteFunc(slices.Clone(tagsOf[v.Root]), func(tag string) bool { return named[tag] })
		switch {
		case ref.Tag+ref.Root == "":
			for _, v := range m.Versions {
				d.roots = append(d.roots, v.Root)
			}
		case ref.Root != "" || len(others) == 0:
			d.roots = append(d.roots, v.Root)
		case ref.Tag == catalog.Latest:
			err := fault.Errorf(ErrUsage, "%s is also tagged %s", ref, strings.Join(others, ", "))
			return d, fault.WithHint(err, fmt.Sprintf("remove the version with %s@%s, or move latest with `mstore tag`", m.Name, v.Root.Short()))
		default:
			d.tags = append(d.tags, ref.Tag)
		}
	}
	return d, nil
}

// remove writes one log entry for each model. It decides again if another writer gets in first.
func (s *Store) remove(ctx context.Context, removals []removal, dryRun bool) (*Removed, error) {
	all := &Removed{Versions: []RemovedVersion{}, Untagged: []string{}, Slimmed: []SlimmedVersion{}}
	for _, r := range removals {
		m, err := s.repo().Model(ctx, r.name)
		if err != nil {
			return nil, err
		}
		var one Removed
		decide := func(m *catalog.Model) (*catalog.Entry, error) {
			d, err := r.decide(m)
			var e *catalog.Entry
			one, e = removalOf(m, d)
			if err != nil || e == nil {
				return nil, err
			}
			if s.repo().Catalog().AllowsEdits() {
				e.Op = r.op
			}
			return e, m.CheckProtected(e)
		}
		if dryRun {
			_, err = decide(m)
		} else {
			err = s.repo().Append(ctx, r.name, decide)
		}
		if err != nil {
			return nil, err
		}
		all.Versions = append(all.Versions, one.Versions...)
		all.Untagged = append(all.Untagged, one.Untagged...)
		all.Notes = append(all.Notes, one.Notes...)
		all.Kept += one.Kept
	}
	if !dryRun {
		s.repo().CheckConditions(ctx)
		all.Notes = append(all.Notes, s.warningNotes()...)
	}
	return all, nil
}

// removalOf returns the report and the log entry, which is nil if nothing goes.
func removalOf(m *catalog.Model, d decision) (r Removed, _ *catalog.Entry) {
	gone := map[merkle.ID]bool{}
	for _, root := range d.roots {
		gone[root] = true
	}
	e, tagsOf := &catalog.Entry{Op: catalog.OpRemove}, m.TagsByRoot()
	for _, v := range m.Versions {
		if gone[v.Root] {
			ref := lastingRef(m.Name, v.Root, tagsOf[v.Root])
			e.Roots, r.Versions = append(e.Roots, v.Root), append(r.Versions, RemovedVersion{ref, v.Root, append([]string{}, tagsOf[v.Root]...)})
		}
	}
	for _, tag := range slices.Compact(slices.Sorted(slices.Values(d.tags))) {
		if !gone[m.Tags[tag]] {
			e.Tags, r.Untagged = append(e.Tags, tag), append(r.Untagged, m.Name+":"+tag)
		}
	}
	r.Kept, r.Notes = len(m.Versions)-len(e.Roots), d.notes
	if len(e.Roots)+len(e.Tags) == 0 {
		return r, nil
	}
	return r, e
}
