package sync

import (
	"context"
	"time"

	"mstore/internal/lib/budget"
	"mstore/internal/lib/fault"
	"mstore/internal/net/wire"
	"mstore/internal/repo"
	"mstore/internal/repo/group"
	"mstore/merkle"
	"mstore/store"
)

// The requests by which several writers make one version.
var (
	opJoin   = op[partName, joinReply]{"join", ofStore((*storePeer).join)}
	opPart   = op[partRequest, partReply]{"part", ofStore((*storePeer).commitPart)}
	opGroups = op[none, []store.Group]{"groups", overNames(ofStore((*storePeer).groups))}
)

type partName struct {
	Group string `cbor:"1,keyasint"`
	Ref   string `cbor:"2,keyasint"`
	Index int    `cbor:"3,keyasint"`
	Count int    `cbor:"4,keyasint"`
}

func (n partName) define() (group.Definition, error) {
	return group.Define(n.Group, n.Ref, n.Index, n.Count)
}

type joinReply struct {
	CreatedStore bool `cbor:"1,keyasint,omitempty"`
}

type partRequest struct {
	Commit       commitRequest `cbor:"1,keyasint"`
	Part         partName      `cbor:"2,keyasint"`
	AllowDamaged bool          `cbor:"3,keyasint,omitempty"`
}

type partReply struct {
	Commit  commitReply `cbor:"1,keyasint"`
	Root    merkle.ID   `cbor:"2,keyasint,omitzero"` // of the version, once it is complete
	Missing []int       `cbor:"3,keyasint,omitempty"`
}

// join refuses a part that disagrees with its group, before any data moves.
func (r receiver) join(ctx context.Context, req partName) (joinReply, error) {
	defined, err := req.define()
	if err != nil {
		return joinReply{}, err
	}
	existed, err := r.repo.Exists(ctx)
	if err != nil {
		return joinReply{}, err
	}
	if err := r.repo.Create(ctx); err != nil {
		return joinReply{}, err
	}
	err = defined.Join(ctx, r.repo.Backend())
	return joinReply{CreatedStore: !existed && !r.access.served}, hideOtherGroup(ctx, r.repo, req.Group, err)
}

// commitPart is commit for a part. If that was the last, it makes the version.
func (p *storePeer) commitPart(ctx context.Context, req partRequest) (reply partReply, err error) {
	defined, err := req.Part.define()
	if err != nil {
		return reply, err
	}
	if err := checkPartForce(ctx, defined, req.Commit.Force); err != nil {
		return reply, err
	}
	part := &group.Part{Definition: defined, Index: req.Part.Index, About: req.Commit.Offer.About, Force: req.Commit.Force, AllowDamaged: req.AllowDamaged}
	part.Created = time.Now().UTC()
	reply.Commit, err = p.commitWith(ctx, req.Commit, func(w *repo.Writer, tree *merkle.Version, nodes merkle.NodeMap) error {
		return w.CommitPart(tree, nodes, nil, part)
	})
	if err != nil || reply.Commit.Incomplete {
		return reply, hideOtherGroup(ctx, p.receiver.repo, part.ID, err)
	}
	// The trees of all parts take memory that this request has not been charged for.
	finish := inTurn(func(l *limits) budget.Turns { return l.groups }, ofStore((*storePeer).finishGroup))
	whole, err := finish(p, ctx, part.ID)
	if err != nil {
		return reply, err
	}
	reply.Root, reply.Missing = whole.Root, whole.MissingParts
	if whole.Notes != nil && p.access.scope == nil { // they include the store's warnings, and may tell of bases
		reply.Commit.Warnings = p.receiver.hide.texts(whole.Notes)
	}
	return reply, part.CheckOutcome(ctx, p.receiver.repo.Backend())
}

func (c caretaker) finishGroup(ctx context.Context, id string) (*store.Added, error) {
	return c.store.FinishGroup(ctx, id)
}

func (c caretaker) groups(ctx context.Context, _ none) ([]store.Group, error) {
	groups, err := c.store.Groups(ctx)
	return keepReadable(ctx, groups, func(g store.Group) string { return g.Ref }), err
}

// Groups is [store.Store.Groups] on the remote.
func (r *Remote) Groups(ctx context.Context) ([]store.Group, error) {
	return opGroups.askWithRetries(ctx, r, none{})
}

// A partSink is a store that takes the transfer's version as a part.
type partSink struct {
	*endpoint
	request partRequest
	reply   partReply
}

func (s *partSink) commit(ctx context.Context, req commitRequest) (_ commitReply, err error) {
	s.request.Commit = req
	s.reply, err = opPart.ask(ctx, *s.endpoint, s.request)
	if err == nil && !s.reply.Commit.Incomplete && s.reply.Root.IsZero() == (len(s.reply.Missing) == 0) {
		err = wire.Violation("it does not say whether the version is complete")
	}
	return s.reply.Commit, err
}

// pushPart runs a push whose version is one part of the version that opts.As names.
func (r *Remote) pushPart(ctx context.Context, t *transfer, sent *repo.Opened, since usage, opts PushOptions) (*Report, error) {
	if opts.As == "" {
		return nil, fault.Errorf(fault.ErrUsage, "a part needs the ref of its version: give --as NAME[:TAG]")
	}
	name := partName{opts.Part.Group, opts.As, opts.Part.Index, opts.Part.Count}
	if _, err := name.define(); err != nil {
		return nil, err
	}
	if !opts.DryRun {
		// The first release does not know this request. It would take a commit for that of a whole version.
		joined, err := opJoin.askWithRetries(ctx, r, name)
		if err != nil {
			return nil, err
		}
		t.createsStore = joined.CreatedStore
	}
	sink := &partSink{endpoint: &t.to, request: partRequest{Part: name, AllowDamaged: sent.AllowDamaged}}
	t.sink, t.offer.Tags = sink, nil // the tags are for the whole version's root
	report, err := t.report(ctx, r.usage, since, opts.Options)
	if err != nil {
		return nil, err
	}
	report.Root, report.Complete, report.MissingParts = sink.reply.Root, !sink.reply.Root.IsZero(), sink.reply.Missing
	return report, nil
}
