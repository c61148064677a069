package sync

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"mstore/internal/lib/fault"
	"mstore/internal/repo"
	"mstore/internal/repo/catalog"
	"mstore/merkle"
	"mstore/store"
)

// MirrorOptions adjust [Remote.MirrorTo].
type MirrorOptions struct {
	Names []string // the models to copy, or none for all
	// Delete removes the versions, tags and protections that the source lacks, and with
	// no Names its missing models too. A protected tag stays where it is, with its version.
	Delete   bool
	Progress store.Progress
	// Copied, if set, hears of each version once the mirror lists it.
	Copied func(MirroredVersion)
}

// Mirrored describes a run of [Remote.MirrorTo]. Its Report adds up the versions that were copied.
// Data crosses two links, and IncrementalSyncBytes and RoundTrips are those of the busier one.
type Mirrored struct {
	Report
	Versions []MirroredVersion `json:"versions"`
	Changed  []string          `json:"changed"`       // the models that the mirror now lists differently
	Removed  int               `json:"removed_count"` // versions
}

// A MirroredVersion is a version that has been copied.
type MirroredVersion struct {
	Ref string `json:"ref"`
	*Report
}

// RemoteOf returns an open store as a Remote. No link is crossed, so its reports count
// no bytes as moved. Closing the Remote leaves the store open.
func RemoteOf(s *store.Store) *Remote {
	r := newRemote(repo.Of(s).Location(), RemoteOptions{})
	r.bucket = &lazyStore{repo: repo.Of(s)}
	return r
}

// MirrorTo makes another store list the remote's models as the remote does: every version in its place, with
// its times, tags, labels, message and protections. Each version is listed as soon as it has arrived, so a second
// call resumes. Damage is reported only after all else has been copied. The other store must have format 2, or be new.
func (r *Remote) MirrorTo(ctx context.Context, to *Remote, opts MirrorOptions) (*Mirrored, error) {
	m := newMirror(r, to, opts)
	heads, names, err := m.begin(ctx)
	if err != nil {
		return nil, err
	}
	for _, name := range opts.Names {
		if _, known := heads[name]; !known {
			_, err := opListing.askWithRetries(ctx, r, listingRequest{Name: name, Brief: true}) // the token may not read it
			return nil, cmp.Or(err, fault.Errorf(fault.ErrNotFound, "there is no model called %s in %s", name, r.name))
		}
	}
	if err := m.update(ctx, names); err != nil {
		return nil, err
	}
	return m.takeReport(), nil
}

// A mirror is one call of MirrorTo or KeepMirror.
type mirror struct {
	MirrorOptions
	from, to *Remote
	relay    *relay

	done               *Mirrored // since the last report
	sinceFrom, sinceTo usage
	lacksStore         bool
	damage             []error // the first of each model, in this update
}

func newMirror(from, to *Remote, opts MirrorOptions) *mirror {
	m := &mirror{MirrorOptions: opts, from: from, to: to, relay: &relay{sender: from.endpoint()}}
	m.startReport()
	return m
}

func (m *mirror) startReport() {
	m.done = &Mirrored{Versions: []MirroredVersion{}, Changed: []string{}}
	m.sinceFrom, m.sinceTo = m.from.usage(), m.to.usage()
}

// takeReport returns what has been done since the last one.
func (m *mirror) takeReport() *Mirrored {
	done, from, to := m.done, m.from.usage(), m.to.usage()
	done.IncrementalSyncBytes = max(from.bytes-m.sinceFrom.bytes, to.bytes-m.sinceTo.bytes)
	done.RoundTrips = int(max(from.trips-m.sinceFrom.trips, to.trips-m.sinceTo.trips))
	done.Exact = true
	done.derive()
	if m.lacksStore && len(done.Versions) > 0 {
		done.CreatesStore, m.lacksStore = true, false
	}
	slices.Sort(done.Changed)
	m.startReport()
	return done
}

// begin checks both sides. It returns the source's heads, and the models to compare.
func (m *mirror) begin(ctx context.Context) (heads map[string]head, names []string, err error) {
	for _, name := range m.Names {
		if err := catalog.CheckName(name); err != nil {
			return nil, nil, fault.WithHint(err, "mirror takes whole models; `mstore push` sends single versions")
		}
	}
	heads, _, err = m.headsOf(ctx, m.from)
	if err != nil {
		return nil, nil, err
	}
	mirrored, format, err := m.headsOf(ctx, m.to)
	m.lacksStore = errors.Is(err, fault.ErrNotFound)
	if err != nil && !m.lacksStore {
		return nil, nil, err
	}
	if format == firstFormat {
		err := fault.Errorf(fault.ErrTooNew, "a mirror must be a store of format 2, and %s has format 1", m.to.name)
		return nil, nil, fault.WithHint(err, "run `mstore upgrade` on it, or mirror into a new store")
	}
	names = slices.Collect(maps.Keys(heads))
	if m.Delete && len(m.Names) == 0 {
		if len(heads) == 0 && len(mirrored) > 0 {
			err := fault.Errorf(fault.ErrConflict, "%s has never had a model, so --delete would empty %s", m.from.name, m.to.name)
			return nil, nil, fault.WithHint(err, "the source comes first: mstore mirror FROM TO")
		}
		names = slices.AppendSeq(names, maps.Keys(mirrored))
	}
	slices.Sort(names)
	return heads, slices.Compact(names), nil
}

// headsOf returns the heads of the models that are to be mirrored, by name, and the store's format.
func (m *mirror) headsOf(ctx context.Context, r *Remote) (map[string]head, int, error) {
	reply, err := opHeads.askWithRetries(ctx, r, headsRequest{slices.Clone(m.Names)})
	// The first release gives this error no kind.
	if err != nil && strings.Contains(err.Error(), "does not know the request") {
		tooOld := fault.Errorf(fault.ErrTooNew, "the mstore at %s is too old to take part in a mirror", r.name)
		return nil, 0, fault.WithHint(tooOld, "upgrade it, or copy single versions with `mstore pull` and `mstore push`")
	}
	heads := map[string]head{}
	for _, h := range reply.Heads {
		if len(m.Names) == 0 || slices.Contains(m.Names, h.Name) {
			heads[h.Name] = h
		}
	}
	return heads, reply.Format, err
}

// A modelUpdate is the work on one model that differs.
type modelUpdate struct {
	name    string
	listing listing // the source's
	lacking []lackingVersion
	extra   int  // the versions that only the mirror has
	stale   bool // one of the stores has lost a version since it was listed
	damaged bool
}

// A lackingVersion is one that the mirror lacks, or has with other files marked as executable.
type lackingVersion struct {
	listedVersion
	model    *modelUpdate
	previous merkle.ID // in the source's order, and so its likeliest base
	turn     time.Time // when it was added, but never before previous
}

// update brings some models up to date, and starts over with those that lose a version meanwhile.
func (m *mirror) update(ctx context.Context, names []string) error {
	const maxPasses = 8
	m.damage = nil
	for pass := 0; len(names) > 0; pass++ {
		if pass == maxPasses {
			return fault.WithHint(fmt.Errorf("%s kept losing versions while it was mirrored", names[0]), "run the command again")
		}
		updates, err := m.pass(ctx, names)
		if err != nil {
			return err
		}
		names = nil
		for _, u := range updates {
			if u.stale && !u.damaged {
				names = append(names, u.name)
			}
		}
	}
	return errors.Join(m.damage...)
}

func (m *mirror) pass(ctx context.Context, names []string) (updates []*modelUpdate, err error) {
	var lacking []lackingVersion
	for _, name := range names {
		u := &modelUpdate{name: name}
		differs, err := m.compare(ctx, u)
		if err := m.setAsideDamage(u, err); err != nil {
			return nil, err
		}
		if differs {
			updates, lacking = append(updates, u), append(lacking, u.lacking...)
		}
	}
	// In the order in which the source took them, each version finds the bases that it found there.
	slices.SortStableFunc(lacking, func(a, b lackingVersion) int { return a.turn.Compare(b.turn) })
	for _, v := range lacking {
		if err := m.setAsideDamage(v.model, m.copyVersion(ctx, v)); err != nil {
			return nil, err
		}
	}
	// Removals come last, so that a model that was renamed is never without a name.
	for _, u := range updates {
		if !u.damaged && !u.stale {
			if err := m.setAsideDamage(u, m.finish(ctx, u)); err != nil {
				return nil, err
			}
		}
	}
	return updates, nil
}

// setAsideDamage returns err, unless it is damage, which must not keep other versions from being copied.
func (m *mirror) setAsideDamage(u *modelUpdate, err error) error {
	if !errors.Is(err, fault.ErrCorrupt) {
		return err
	}
	if !u.damaged {
		u.damaged, m.damage = true, append(m.damage, err)
	}
	return nil
}

// compare fills in what the mirror lacks of a model. If it is the same on both sides, only two digests move.
func (m *mirror) compare(ctx context.Context, u *modelUpdate) (differs bool, err error) {
	mirrored, err := opListing.askWithRetries(ctx, m.to, listingRequest{Name: u.name, Brief: true, Settle: true})
	if err != nil {
		return false, err
	}
	source, err := opListing.askWithRetries(ctx, m.from, listingRequest{Name: u.name, Have: mirrored.Digest})
	if err != nil || source.Digest == mirrored.Digest {
		return false, err
	}
	if err := source.Listing.check(); err != nil {
		return false, fmt.Errorf("remote %s: %w", m.from.name, err)
	}
	mirrored, err = opListing.askWithRetries(ctx, m.to, listingRequest{Name: u.name})
	if err != nil {
		return false, err
	}
	has := map[merkle.ID]listedVersion{}
	for _, v := range mirrored.Listing.Versions {
		has[v.Root] = v
	}
	next := lackingVersion{model: u}
	for _, v := range source.Listing.Versions {
		next.previous, next.listedVersion = next.Root, v
		if v.Added.After(next.turn) {
			next.turn = v.Added
		}
		if old, held := has[v.Root]; !held || !slices.Equal(old.About.Executables, v.About.Executables) {
			u.lacking = append(u.lacking, next)
		}
		delete(has, v.Root)
	}
	u.listing, u.extra = source.Listing, len(has)
	return true, nil
}

// finish has the mirror take over the whole listing, now that it has every version.
func (m *mirror) finish(ctx context.Context, u *modelUpdate) error {
	// What would go may be the only sound copy of what is damaged, under its old name.
	deletes := m.Delete && len(m.damage) == 0
	reply, err := opMirror.askWithRetries(ctx, m.to, mirrorRequest{Name: u.name, Listing: u.listing, Delete: deletes})
	if err != nil {
		return err
	}
	u.stale = reply.Commit.Incomplete
	m.record(u.name, reply)
	if u.extra > 0 && !m.Delete {
		m.note("the mirror keeps versions that the source does not have; --delete removes them")
	}
	return nil
}

func (m *mirror) record(name string, reply mirrorReply) {
	if reply.Changed && !slices.Contains(m.done.Changed, name) {
		m.done.Changed = append(m.done.Changed, name)
	}
	m.done.Removed += reply.Removed
	for _, warning := range reply.Commit.Warnings {
		m.note(warning)
	}
}

func (m *mirror) note(text string) {
	if !slices.Contains(m.done.Notes, text) {
		m.done.Notes = append(m.done.Notes, text)
	}
}
