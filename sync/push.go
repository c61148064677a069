package sync

import (
	"context"
	"slices"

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
	// Part makes the version one writer's share of the one that As names. Force then also
	// replaces an earlier run of that part. Hash plain files for it with [store.ReadOptions.Partial].
	Part store.Part
}

// Push sends a version, from a store or from plain files. The remote names it
// only when it has all of it, and keeps what arrived, so a second Push resumes.
func (r *Remote) Push(ctx context.Context, v *store.Version, opts PushOptions) (*Report, error) {
	since := r.usage()
	o, err := offerOf(v, opts)
	if err != nil {
		return nil, err
	}
	sent, base := open(v), open(opts.Base)
	if err := r.fitToRemote(ctx, o.Name, &sent, &base); err != nil {
		return nil, err
	}
	o.Root = sent.root
	src := source.Union{sent.Source}
	if opts.Base != nil {
		src = append(src, base.Source)
	}
	t := &transfer{from: endpoint{local: peerOfVersion(sent.Opened, src, r.pool)}, to: r.endpoint(), offer: o, hint: base.root}
	if opts.Part != (store.Part{}) {
		return r.pushPart(ctx, t, sent.Opened, since, opts)
	}
	t.sink = &t.to
	return t.report(ctx, r.usage, since, opts.Options)
}

// fitToRemote hashes plain files as the remote would. It asks only if that can make a difference.
func (r *Remote) fitToRemote(ctx context.Context, name string, versions ...*openVersion) error {
	if !slices.ContainsFunc(versions, (*openVersion).dependsOnScheme) {
		return nil
	}
	greeting, err := opGreet.askWithRetries(ctx, r, greetRequest{Root: versions[0].root, Name: name})
	if err != nil {
		return err
	}
	for _, v := range versions {
		*v, err = v.upToScheme(greeting.scheme())
		if err != nil {
			return err
		}
	}
	return nil
}

// offerOf returns a version under the name and tags that it is to have at the receiver.
func offerOf(v *store.Version, opts PushOptions) (offer, error) {
	opened := repo.Unwrap(v)
	o := offer{Root: v.Root, Name: opened.Model, Tags: v.Tags, Size: v.LogicalBytes, About: opened.About}
	switch {
	case opts.As != "":
		ref, err := catalog.ParseTarget(opts.As)
		if err != nil {
			return o, err
		}
		o.Name, o.Tags = ref.Name, ref.Tags()
	case o.Name == "" && opts.DryRun:
		o.Name = "unnamed"
	case o.Name == "":
		return o, fault.Errorf(fault.ErrUsage, "%s needs a name on the remote: give --as NAME[:TAG]", opened.Called)
	}
	return o, nil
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
