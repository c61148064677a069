package sync

import (
	"context"

	"mstore/internal/net/wire"
	"mstore/internal/repo"
	"mstore/internal/repo/catalog"
	"mstore/store"
)

// Pull fetches the version that ref names on the remote, with its tags, into s.
// s names it only when it has all of it, and keeps what arrived, so a second Pull resumes.
func (r *Remote) Pull(ctx context.Context, s *store.Store, ref string, opts Options) (*Report, error) {
	since := r.usage()
	o, err := r.resolve(ctx, ref)
	if err != nil {
		return nil, err
	}
	to := endpoint{local: newStorePeer(ctx, repo.Of(s), storeAccess{pool: r.pool})}
	t := &transfer{from: r.endpoint(), to: to, sink: to, offer: o}
	return t.report(ctx, r.usage, since, opts)
}

// Resolve describes the version that ref names on the remote, in one round trip.
func (r *Remote) Resolve(ctx context.Context, ref string) (store.Info, error) {
	o, err := r.resolve(ctx, ref)
	if err != nil {
		return store.Info{}, err
	}
	return o.info(), nil
}

// resolve asks what ref names, and holds the answer to the question.
func (r *Remote) resolve(ctx context.Context, ref string) (offer, error) {
	parsed, err := catalog.ParseRef(ref)
	if err != nil {
		return offer{}, err
	}
	o, err := opResolve.askWithRetries(ctx, r, resolveRequest{ref})
	if err == nil && (o.Name != parsed.Name || o.Root.String()[:len(parsed.Root)] != parsed.Root) {
		return o, wire.Violation("it offers %.200q@%s in place of %s", o.Name, o.Root.Short(), ref)
	}
	return o, err
}
