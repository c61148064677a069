package sync

import (
	"context"

	"mstore/internal/chunk"
	"mstore/internal/lib/fault"
	"mstore/internal/net/transport"
	"mstore/internal/repo"
	"mstore/internal/repo/catalog"
	"mstore/internal/source"
	"mstore/merkle"
	"mstore/store"
)

// PushOptions adjust [Remote.Push].
type PushOptions struct {
	Options
	// As names the version on the remote, as NAME or NAME:TAG, and makes it the
	// latest there. If it is empty, a stored version keeps its name and tags.
	As string
	// Base is a relative to make deltas against, should the remote hold it too.
	// A stored version needs none: its store is searched.
	Base *store.Version
}

// Push sends a version, from a store or from plain files. The remote names it
// only when it has all of it, and keeps what arrived, so a second Push resumes.
func (r *Remote) Push(ctx context.Context, v *store.Version, opts PushOptions) (*Report, error) {
	t, err := sending(v, opts, r.pool)
	if err != nil {
		return nil, err
	}
	t.to, t.sink = r.endpoint(), &t.to
	return t.report(ctx, r.usage, r.usage(), opts.Options)
}

// sending returns the sender's half of a transfer of v.
func sending(v *store.Version, opts PushOptions, pool chunk.Pool) (*transfer, error) {
	opened := repo.Unwrap(v)
	o := offer{v.Root, opened.Model, v.Tags, v.LogicalBytes, opened.About}
	switch {
	case opts.As != "":
		ref, err := catalog.ParseTarget(opts.As)
		if err != nil {
			return nil, err
		}
		o.Name, o.Tags = ref.Name, ref.Tags()
	case o.Name == "" && opts.DryRun:
		o.Name = "unnamed"
	case o.Name == "":
		return nil, fault.Errorf(fault.ErrUsage, "%s needs a name on the remote: give --as NAME[:TAG]", opened.Called)
	}
	t, src := &transfer{offer: o}, source.Union{opened.Source}
	if opts.Base != nil {
		src, t.hint = append(src, repo.Unwrap(opts.Base).Source), opts.Base.Root
	}
	t.from.local = peerOfVersion(opened, src, pool)
	return t, nil
}

// Estimate reports what pushing v would cost to a remote that holds only against.
func Estimate(ctx context.Context, v, against *store.Version, opts Options) (*Report, error) {
	held := source.NewSubset(repo.Unwrap(against).Source)
	if err := held.Admit(against.Root); err != nil {
		return nil, err
	}
	r := newRemote(repo.Unwrap(against).Called, RemoteOptions{})
	receiver := newFilePeer(held, []merkle.ID{against.Root}, r.pool)
	r.transport = transport.Local(handler(func(context.Context) (peer, error) { return receiver, nil }), r.gauge)
	defer r.Close()
	opts.DryRun = true
	return r.Push(ctx, v, PushOptions{Options: opts, Base: against})
}
