package sync

import (
	"context"
	"crypto/x509"
	"time"

	"mstore/internal/repo"
	"mstore/internal/repo/catalog"
	"mstore/internal/serve/upstream"
	"mstore/merkle"
	"mstore/store"
)

// UpstreamOptions make a [Server] a cache. It fetches what its store lacks, unless a version has been pushed under that name.
type UpstreamOptions struct {
	URL string // of a Hugging Face hub, or of another mstore server
	// Token goes to URL's scheme, host and port, and only for the models that match a glob in Private.
	// A model that the Server lets clients with no token read is fetched without it.
	Token   string
	Private []string
	RootCAs *x509.CertPool // nil for the system's
	Refresh time.Duration  // how long a branch or tag is taken to stay put; a minute if 0
	// MaxBytes, unless it is 0, bounds the size of the files of the fetched versions. Those that were used least recently go.
	MaxBytes int64
}

func (o *UpstreamOptions) dialer(s *store.Store) func(token string) (upstream.Peer, error) {
	return func(token string) (upstream.Peer, error) {
		r, err := Open(o.URL, RemoteOptions{Token: token, RootCAs: o.RootCAs})
		return upstreamPeer{r, s}, err
	}
}

// An upstreamPeer is the server that a cache pulls from.
type upstreamPeer struct {
	*Remote
	into *store.Store
}

func (u upstreamPeer) Wait(ctx context.Context, ref string, have merkle.ID) (store.Info, error) {
	// A server answers at once when it has no room for another request that waits.
	pace := time.After(100 * time.Millisecond)
	o, err := opWait.askWithRetries(ctx, u.Remote, waitRequest{ref, have, true})
	if err != nil || o.Root.IsZero() || o.Root == have {
		<-pace
		return store.Info{}, err
	}
	return o.info(), nil
}

func (u upstreamPeer) PullUntagged(ctx context.Context, ref string) error {
	o, err := u.resolve(ctx, ref)
	if err != nil {
		return err
	}
	o.Tags = nil
	to := endpoint{local: newStorePeer(ctx, repo.Of(u.into), storeAccess{pool: u.pool})}
	_, err = (&transfer{from: u.endpoint(), to: to, sink: to, offer: o}).run(ctx)
	return err
}

// The rest puts a Server's upstream, if it has one, in front of the answers that its store gives.

func resolveCached(answer answerFunc[resolveRequest, offer]) answerFunc[resolveRequest, offer] {
	return func(p peer, ctx context.Context, req resolveRequest) (offer, error) {
		if ref, err := catalog.ParseRef(req.Ref); err == nil {
			if err := upstream.From(ctx).Fetch(ctx, ref); err != nil {
				return offer{}, err
			}
		}
		return answer(p, ctx, req)
	}
}

func waitCached(answer answerFunc[waitRequest, offer]) answerFunc[waitRequest, offer] {
	return func(p peer, ctx context.Context, req waitRequest) (offer, error) {
		cache := upstream.From(ctx)
		ref, err := catalog.ParseTarget(req.Ref)
		if cache == nil || err != nil {
			return answer(p, ctx, req)
		}
		if err := cache.Follow(ctx, ref); err != nil {
			return offer{}, err
		}
		if o, err := answer(p, ctx, req); err != nil || o.Root.IsZero() {
			return o, err
		}
		// What the store lists may have only some of a commit's files, or be the latest only for lack of another.
		return opResolve.answer(p, ctx, resolveRequest{req.Ref})
	}
}

func versionsCached(answer answerFunc[listRequest, []store.Info]) answerFunc[listRequest, []store.Info] {
	return func(p peer, ctx context.Context, req listRequest) ([]store.Info, error) {
		if infos, err := upstream.From(ctx).Versions(ctx, req.Name); err != nil || len(infos) > 0 {
			return infos, err
		}
		return answer(p, ctx, req)
	}
}

func modelsCached(answer answerFunc[none, []store.Model]) answerFunc[none, []store.Model] {
	return func(p peer, ctx context.Context, req none) ([]store.Model, error) {
		models, err := answer(p, ctx, req)
		if cache := upstream.From(ctx); cache != nil && err == nil {
			models, err = cache.Models(ctx, models)
			models = keepReadable(ctx, models, func(m store.Model) string { return m.Name })
		}
		return models, err
	}
}

func offerCached(answer answerFunc[greetRequest, greetReply]) answerFunc[greetRequest, greetReply] {
	return func(p peer, ctx context.Context, req greetRequest) (greetReply, error) {
		reply, err := answer(p, ctx, req)
		if err == nil {
			reply.Cached, err = upstream.From(ctx).Fetches(ctx, req.Name)
		}
		return reply, err
	}
}

func commitCached(answer answerFunc[commitRequest, commitReply]) answerFunc[commitRequest, commitReply] {
	return func(p peer, ctx context.Context, req commitRequest) (commitReply, error) {
		reply, err := answer(p, ctx, req)
		if err != nil || reply.Incomplete {
			return reply, err
		}
		return reply, upstream.From(ctx).Pushed(ctx, req.Offer.Name, req.Offer.Root)
	}
}
