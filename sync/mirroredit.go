package sync

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"mstore/internal/net/wire"
	"mstore/internal/repo"
	"mstore/internal/repo/catalog"
	"mstore/internal/serve/tokens"
	"mstore/merkle"
)

// This file is the receiver's side of a mirror: it turns a listing into one log entry.

var opMirror = op[mirrorRequest, mirrorReply]{"mirror", ofStore((*storePeer).mirror)}

type mirrorRequest struct {
	Name    string    `cbor:"1,keyasint"`
	Listing listing   `cbor:"2,keyasint"`
	Delete  bool      `cbor:"3,keyasint,omitempty"` // remove what Listing lacks
	Root    merkle.ID `cbor:"4,keyasint,omitzero"`  // the one of its versions whose chunks have just been sent
	Nodes   [][]byte  `cbor:"5,keyasint,omitempty"` // of that version, which the receiver lacks
}

type mirrorReply struct {
	Commit  commitReply `cbor:"1,keyasint"`
	Changed bool        `cbor:"2,keyasint,omitempty"`
	Removed int         `cbor:"3,keyasint,omitempty"` // versions
}

// errUnlisted means that a listing has a version that the model lacks, and that has not been sent.
var errUnlisted = errors.New("a version has not been sent")

func (r receiver) mirror(ctx context.Context, req mirrorRequest) (reply mirrorReply, err error) {
	if err := r.checkMirror(ctx, req); err != nil {
		return reply, err
	}
	e := &mirrorEdit{mirrorRequest: req, repo: r.repo, mayMoveTags: tokens.From(ctx).May(tokens.Delete, req.Name)}
	if req.Root.IsZero() {
		r.repo.CheckConditions(ctx)
		err = r.repo.Append(ctx, req.Name, func(m *catalog.Model) (*catalog.Entry, error) { return e.decide(ctx, m) })
		reply.Commit.Warnings = r.hide.texts(r.repo.Warnings())
	} else {
		sent := commitRequest{Offer: offer{Root: req.Root, Name: req.Name}, Nodes: req.Nodes}
		reply.Commit, err = r.commitWith(ctx, sent, func(w *repo.Writer, tree *merkle.Version, nodes merkle.NodeMap) error {
			return e.commit(ctx, w, tree, nodes)
		})
	}
	if errors.Is(err, errUnlisted) || reply.Commit.Incomplete {
		return mirrorReply{Commit: commitReply{Incomplete: true}}, nil
	}
	reply.Commit.Warnings = append(reply.Commit.Warnings, e.notes...)
	if e.entry != nil {
		reply.Changed, reply.Removed = true, len(e.entry.Roots)
	}
	return reply, err
}

func (r receiver) checkMirror(ctx context.Context, req mirrorRequest) error {
	if err := cmp.Or(catalog.CheckName(req.Name), req.Listing.check()); err != nil {
		return err
	}
	if req.Delete {
		if err := tokens.From(ctx).Check(tokens.Delete, req.Name); err != nil {
			return err
		}
	}
	if !req.Root.IsZero() && req.sent() == nil {
		return wire.Violation("it sends a version that it does not list")
	}
	return nil
}

// sent returns what the listing says about Root, or nil.
func (req *mirrorRequest) sent() *listedVersion {
	i := slices.IndexFunc(req.Listing.Versions, func(v listedVersion) bool { return v.Root == req.Root })
	if i < 0 {
		return nil
	}
	return &req.Listing.Versions[i]
}

// A mirrorEdit answers one mirrorRequest.
type mirrorEdit struct {
	mirrorRequest
	repo        *repo.Repo
	mayMoveTags bool // other than latest

	// The outcome of the last call of decide.
	entry *catalog.Entry
	notes []string
}

// commit lists the version that was sent, with a record of its own.
func (e *mirrorEdit) commit(ctx context.Context, w *repo.Writer, tree *merkle.Version, nodes merkle.NodeMap) error {
	if err := e.repo.Catalog().CheckEdits("mirror"); err != nil {
		return err
	}
	edit := w.NewEdit(e.Name)
	err := edit.Append(func(m *catalog.Model) (*catalog.Entry, error) {
		if !edit.Secured(e.Root) {
			if err := edit.Secure(tree, nodes, &catalog.Record{About: e.sent().About, EntryTags: e.sent().Tags}); err != nil {
				return nil, err
			}
		}
		return e.decide(ctx, m)
	})
	if err == nil {
		w.Committed(e.Root)
	}
	return err
}

// decide returns the entry that brings m in line with the listing, or nil.
func (e *mirrorEdit) decide(ctx context.Context, m *catalog.Model) (*catalog.Entry, error) {
	e.entry, e.notes = nil, nil
	want := &catalog.Model{Name: m.Name, Numbered: e.Listing.Numbered}
	if !e.Delete {
		want.Numbered = max(want.Numbered, m.Numbered)
	}
	e.chooseTags(m, want)
	if err := e.chooseVersions(ctx, m, want); err != nil {
		return nil, err
	}
	if want.Tags[catalog.Latest].IsZero() && len(want.Versions) > 0 {
		want.Tags[catalog.Latest] = want.Versions[len(want.Versions)-1].Root
	}
	e.entry = m.EditTo(want, catalog.OpMirror)
	if !e.Root.IsZero() {
		e.entry = cmp.Or(e.entry, &catalog.Entry{Op: catalog.OpMirror})
		e.entry.Versions = slices.DeleteFunc(e.entry.Versions, func(v catalog.Version) bool { return v.Root == e.Root })
		e.entry.Versions = append(e.entry.Versions, *want.Version(e.Root))
	}
	return e.entry, nil
}

// chooseTags sets want's tags and protections. A tag that is protected in m neither goes nor moves.
func (e *mirrorEdit) chooseTags(m, want *catalog.Model) {
	want.Tags, want.Protected = maps.Clone(m.Tags), maps.Clone(m.Protected)
	listed := map[string]bool{}
	for _, v := range e.Listing.Versions {
		for _, tag := range v.Tags {
			listed[tag] = true
			old, taken := m.Tags[tag]
			moves := taken && old != v.Root && tag != catalog.Latest
			switch {
			case moves && m.Protected[tag]:
				e.noteProtected(tag)
				continue
			case moves && !e.mayMoveTags:
				e.notes = append(e.notes, fmt.Sprintf("%s:%s has moved in the source, and stays on %s in the mirror: moving a tag needs a token that may delete", e.Name, tag, old.Short()))
				continue
			case slices.Contains(v.Protected, tag) && tag != catalog.Latest:
				want.Protected[tag] = true
			case e.Delete:
				delete(want.Protected, tag)
			}
			want.Tags[tag] = v.Root
		}
	}
	for _, tag := range slices.Sorted(maps.Keys(m.Tags)) {
		switch {
		case !e.Delete || listed[tag]:
		case m.Protected[tag]:
			e.noteProtected(tag)
		default:
			delete(want.Tags, tag)
		}
	}
}

func (e *mirrorEdit) noteProtected(tag string) {
	ref := catalog.Ref{Name: e.Name, Tag: tag}
	e.notes = append(e.notes, fmt.Sprintf("%s has moved or gone in the source, and stays in the mirror, where it is protected; `mstore unprotect %s` there lifts that", ref, ref))
}

// chooseVersions sets want's versions, once it has its tags. The one that was sent has no record yet.
func (e *mirrorEdit) chooseVersions(ctx context.Context, m, want *catalog.Model) error {
	unlisted := m.ByRoot()
	known := &catalog.Model{} // the listed versions that need no new record
	for _, v := range e.Listing.Versions {
		old, had := unlisted[v.Root]
		delete(unlisted, v.Root)
		if v.Root == e.Root {
			continue
		} else if !had {
			return errUnlisted
		}
		known.Versions = append(known.Versions, old)
	}
	records, damage, err := e.repo.Records(ctx, known)
	if err := cmp.Or(err, cmp.Or(damage...)); err != nil {
		return err
	}
	tags := want.TagsByRoot()
	for _, v := range m.Versions {
		if _, extra := unlisted[v.Root]; extra && (!e.Delete || len(tags[v.Root]) > 0) {
			want.Versions = append(want.Versions, v)
		}
	}
	next := 0 // in known
	for _, v := range e.Listing.Versions {
		listed := catalog.Version{Root: v.Root, Added: v.Added.UTC(), Number: v.Number, Order: v.Order, SlimOf: v.SlimOf}
		if v.Root != e.Root {
			listed.Notes = known.Versions[next].Notes
			if !records[next].Notes().Equal(v.About.Notes()) {
				listed.Notes = v.About.Notes()
			}
			next++
		}
		want.Versions = append(want.Versions, listed)
	}
	slices.SortStableFunc(want.Versions, func(a, b catalog.Version) int { return cmp.Compare(a.Order, b.Order) })
	return nil
}
