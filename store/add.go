package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"mstore/internal/intake"
	"mstore/internal/lib/work"
	"mstore/internal/repo"
	"mstore/internal/repo/catalog"
	"mstore/internal/repo/group"
	"mstore/internal/scan"
	"mstore/internal/scan/unchanged"
	"mstore/merkle"
)

// AddOptions adjust [Store.Add].
type AddOptions struct {
	ReadOptions
	Base    string // the ref of a version to try first for deltas; bases are also found by content
	Message string
	Labels  map[string]string
	Force   bool // move the tag even if it names other content
	// Expected is checked on the very bytes that are stored. If they differ, the error is [ErrCorrupt].
	Expected Expected
	// Part makes the files one writer's share of the version. Force then also replaces an earlier run of that part.
	Part Part
	// TrustTimes spares [Store.Add] reading the files whose identity, size and times are as they were at the
	// last such add of the path. It has no effect with Expected or Memory.
	TrustTimes bool
}

// Added describes a stored version. Its last three sizes split LogicalBytes by
// how each chunk was stored. After a [Part], the sizes are those of that part.
type Added struct {
	Root           merkle.ID `json:"root"`            // zero until the version is Complete
	LogicalBytes   int64     `json:"logical_bytes"`   // the size of the files
	StoredBytes    int64     `json:"stored_bytes"`    // the growth of the store's packs
	IdenticalBytes int64     `json:"identical_bytes"` // the store had them
	DeltaBytes     int64     `json:"delta_bytes"`     // coded against a relative
	NewBytes       int64     `json:"new_bytes"`       // coded alone
	Notes          []string  `json:"notes,omitempty"` // what was left out, or taken as plain bytes

	UnreadBytes int64 `json:"unread_bytes,omitempty"` // of IdenticalBytes, those that TrustTimes spared reading

	Complete     bool  `json:"complete"` // false only after a Part, while others are missing
	MissingParts []int `json:"missing_parts,omitempty"`
}

// count adds what w has stored.
func (a *Added) count(w *intake.Writer) {
	delta, alone := w.Coded()
	a.StoredBytes += w.StoredBytes()
	a.DeltaBytes += delta
	a.NewBytes += alone
}

// describe fills in the rest, once v has been committed.
func (a *Added) describe(w *intake.Writer, v *merkle.Version, notes []string) {
	a.Root, a.LogicalBytes, a.IdenticalBytes = v.Root, v.Size(), max(0, v.Size()-a.DeltaBytes-a.NewBytes)
	a.Complete = true
	a.Notes = slices.Concat(notes, w.NotesOn(v))
}

// Add stores a file or folder as NAME or NAME:TAG, and makes it NAME:latest.
// Once it has returned nil the version survives a crash. If it fails, the store
// names nothing new.
func (s *Store) Add(ctx context.Context, path, ref string, opts AddOptions) (*Added, error) {
	plan, err := s.planAdd(ctx, ref, opts)
	if err != nil {
		return nil, err
	}
	plan.list.Store = s.repo().Location()
	listing, err := scan.List(ctx, path, plan.list)
	if err != nil {
		return nil, err
	}
	if opts.TrustTimes && opts.Expected == (Expected{}) && opts.Memory == nil {
		return s.addTrustingTimes(ctx, plan, listing)
	}
	return s.addInAnyScheme(ctx, plan, listing)
}

func (s *Store) addInAnyScheme(ctx context.Context, plan addPlan, listing *scan.Listing) (*Added, error) {
	added, err := s.addListing(ctx, plan, listing)
	if errors.Is(err, errOlderScheme) {
		plan.scheme = merkle.Scheme
		return s.addListing(ctx, plan, listing)
	}
	return added, err
}

func (s *Store) addListing(ctx context.Context, plan addPlan, listing *scan.Listing) (*Added, error) {
	listing = listing.InScheme(plan.scheme)
	if err := plan.admit(ctx, listing); err != nil {
		return nil, err
	}
	w, err := s.repo().NewWriter(ctx)
	if err != nil {
		return nil, err
	}
	defer w.Close()
	if plan.part != nil { // a disagreement should show before any work is done
		if err := plan.part.Join(ctx, s.repo().Backend()); err != nil {
			return nil, err
		}
	}
	toRead, unread := plan.withoutUnchanged(w.View, listing)
	// A commit finds chunks lacking only if gc, or damage, took them during the add, or from a file that was not read.
	for attempt := 1; ; attempt++ {
		a, err := intake.NewWriter(ctx, w, plan.hints, listing)
		if err != nil {
			return nil, err
		}
		scanned, report, err := plan.expect.scan(ctx, toRead, a.Visitor(), plan.progress.Start("adding", listing.Size()-unread))
		err = cmp.Or(err, refusal(listing, report.Problems))
		if err == nil {
			err = s.checkScheme(&plan, scanned.Version)
		}
		if err == nil {
			err = plan.commit(w, scanned)
		}
		if err == nil {
			if plan.folder != nil {
				plan.folder.Remember(scanned.Root)
			}
			added := &Added{UnreadBytes: unread}
			added.count(a)
			added.describe(a, scanned.Version, slices.Concat(listing.Notes, report.Notes, s.schemeNotes(listing), plan.latestNotes(scanned.Root)))
			if plan.part != nil {
				return s.afterPart(ctx, plan, added)
			}
			return added, nil
		}
		incomplete := errors.As(err, new(*repo.IncompleteError))
		if !incomplete || attempt == addAttempts {
			return nil, err
		}
		toRead, unread = listing, 0
	}
}

const addAttempts = 3

// An addPlan is the arguments of an add, once they have proved sound.
type addPlan struct {
	as       repo.Naming
	part     *group.Part    // nil for a whole version
	before   *catalog.Model // as the add found it
	hints    []merkle.ID
	scheme   int // the newest that the version may take
	list     scan.ListOptions
	expect   expectation
	progress work.Progress
	folder   *unchanged.Folder // nil unless times are trusted
}

func (s *Store) planAdd(ctx context.Context, ref string, opts AddOptions) (p addPlan, err error) {
	target, err := catalog.ParseTarget(ref)
	if err != nil {
		return p, err
	}
	p = addPlan{as: repo.Naming{Name: target.Name, Tags: target.Tags(), Force: opts.Force}, list: opts.list(), progress: opts.Progress}
	p.as.About = catalog.About{Created: time.Now().UTC(), Message: opts.Message, Labels: opts.Labels}
	if err := p.as.About.Check(); err != nil {
		return p, err
	}
	if err := p.planPart(ref, opts); err != nil {
		return p, err
	}
	if p.expect, err = opts.Expected.load(ctx); err != nil {
		return p, err
	}
	p.expect.prepare(&p.list)
	if p.before, err = s.repo().Catalog().Model(ctx, target.Name); err != nil {
		return p, err
	}
	p.scheme = s.newestScheme(ctx, &p)
	p.hints, err = s.hints(ctx, p.before, opts.Base)
	return p, err
}

// latestNotes tells of an add that moves latest back, because the model had root before its latest version.
func (p *addPlan) latestNotes(root merkle.ID) []string {
	m := p.before
	added, latest := m.Version(root), m.Version(m.Tags[catalog.Latest])
	if p.part != nil || added == nil || latest == nil || added.Number >= latest.Number {
		return nil
	}
	return []string{catalog.MovedBackNote(m.Name, latest.Root, m.TagsOf(latest.Root))}
}

// admit refuses whatever names and headers alone show to be wrong.
func (p *addPlan) admit(ctx context.Context, l *scan.Listing) error {
	if err := l.CheckNotEmpty(); err != nil {
		return err
	}
	p.as.About.Executables = l.Executables()
	if err := p.expect.match(ctx, l); err != nil {
		return err
	}
	return refusal(l, p.expect.known())
}

// hints returns the versions to try first for bases: the one asked for, then the model's previous.
func (s *Store) hints(ctx context.Context, m *catalog.Model, base string) (roots []merkle.ID, err error) {
	if base != "" {
		found, err := s.resolve(ctx, base)
		if err != nil {
			return nil, fmt.Errorf("base: %w", err)
		}
		roots = append(roots, found.Root)
	}
	if previous, ok := m.Tags[catalog.Latest]; ok {
		roots = append(roots, previous)
	}
	return roots, nil
}
