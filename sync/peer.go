package sync

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"

	"mstore/internal/chunk"
	"mstore/internal/net/wire"
	"mstore/internal/repo"
	"mstore/internal/repo/catalog"
	"mstore/internal/source"
	"mstore/merkle"
	"mstore/store"
)

// A peer is one side of a transfer, answering the protocol's questions from a
// store or from plain files. It keeps nothing from one request to the next, so
// any process over the same store can answer any request.
type peer struct {
	src   source.Source
	view  *repo.View  // the stored copies in src, if any
	repo  *repo.Repo  // if the peer is a store
	roots []merkle.ID // otherwise, the versions in src
	pool  chunk.Pool
	// served means that a Server chose the store, not the client, who is not told where it is.
	served bool

	clientChunks source.Source                 // see endpoint
	lastRecipe   atomic.Pointer[chunk.Encoded] // the chunks of a tensor are sent in a row
}

func storePeer(ctx context.Context, r *repo.Repo, pool chunk.Pool) *peer {
	view := r.View(ctx)
	return &peer{src: view, view: view, repo: r, pool: pool}
}

func (p *peer) store() *store.Store { return repo.As[store.Store](p.repo) }

// maxRoots bounds the versions that a receiver names as possible bases.
const maxRoots = 32

func (p *peer) resolve(ctx context.Context, req resolveRequest) (offer, error) {
	ref, err := catalog.ParseRef(req.Ref)
	if err != nil {
		return offer{}, err
	}
	found, err := p.repo.Resolve(ctx, ref)
	if err != nil {
		return offer{}, err
	}
	return offer{found.Root, ref.Name, found.Tags(), found.Size, found.About}, nil
}

// greet refuses a taken tag before any data moves.
func (p *peer) greet(ctx context.Context, req greetRequest) (reply greetReply, err error) {
	reply = greetReply{Roots: p.roots, Methods: chunk.MethodsOf(chunk.Format)}
	var m *catalog.Model
	if p.repo != nil {
		if err := p.repo.CheckIsStore(ctx); err != nil {
			return reply, err
		}
		if m, err = p.repo.Catalog().Model(ctx, req.Name); err != nil {
			return reply, err
		}
		if err := m.CheckTags(req.Root, req.Tags, req.Force); err != nil {
			return reply, err
		}
		if err := p.repo.Catchup(ctx); err != nil {
			return reply, err
		}
	}
	reply.HasRoot, err = p.src.Holds(merkle.KindVersion, req.Root)
	if err != nil || m == nil {
		return reply, err
	}
	if held, _ := p.src.Holds(merkle.KindVersion, req.Base); !held {
		req.Base = merkle.ID{}
	}
	reply.Roots, err = p.likelyBases(ctx, m, req.Base, !reply.HasRoot)
	return reply, err
}

// likelyBases returns first, then this model's newest versions, then, if thorough, other models' latest.
func (p *peer) likelyBases(ctx context.Context, m *catalog.Model, first merkle.ID, thorough bool) (roots []merkle.ID, err error) {
	add := func(root merkle.ID, limit int) {
		if len(roots) < limit && !root.IsZero() && !slices.Contains(roots, root) {
			roots = append(roots, root)
		}
	}
	add(first, maxRoots)
	add(m.Tags[catalog.Latest], maxRoots)
	for _, v := range slices.Backward(m.Versions[max(0, len(m.Versions)-maxRoots):]) {
		add(v.Root, maxRoots/2)
	}
	if !thorough {
		return roots, nil
	}
	others, err := p.repo.Catalog().Sample(ctx, m.Name, maxRoots)
	for _, other := range others {
		add(other.Tags[catalog.Latest], maxRoots)
	}
	return roots, err
}

func (p *peer) nodes(_ context.Context, req idList) (blobList, error) {
	return blobsOf(req.IDs, func(id merkle.ID) ([]byte, error) {
		n, err := p.src.Node(id)
		if err != nil {
			return nil, err
		}
		return n.Encode(), nil
	})
}

// blobsOf gives up once the reply outgrows a message: a short request may repeat one ID millions of times.
func blobsOf(ids []merkle.ID, encode func(merkle.ID) ([]byte, error)) (reply blobList, err error) {
	size := 0
	for _, id := range ids {
		blob, err := encode(id)
		if err != nil {
			return reply, err
		}
		size += len(blob)
		if size > wire.MaxMessage {
			return reply, wire.Violation("it asks for more than a message holds")
		}
		reply.Blobs = append(reply.Blobs, blob)
	}
	return reply, nil
}

func (p *peer) holds(ctx context.Context, req holdsRequest) (reply holdsReply, err error) {
	if reply.Statuses, err = p.checkFiles(ctx, req); err != nil {
		return reply, err
	}
	if p.repo != nil && len(req.Chunks) > 0 {
		if err := p.view.SkipUnsafePacks(); err != nil {
			return reply, err
		}
	}
	for i, id := range slices.Concat(req.Nodes, req.Chunks) {
		kind := merkle.KindChunk
		if i < len(req.Nodes) {
			kind = merkle.KindVersion
		}
		held, err := p.src.Holds(kind, id)
		if err != nil {
			return reply, err
		}
		reply.Held = append(reply.Held, held)
	}
	for _, status := range reply.Statuses {
		reply.Held = append(reply.Held, status == repo.FileSound)
	}
	return reply, nil
}

// nameOf returns a ref to a version that has a tensor of this name and starts
// it with this chunk, or "". It is for advice, and looks no further than is cheap.
func (p *peer) nameOf(ctx context.Context, set, name string, first merkle.ID) string {
	const maxTried = 256
	if p.repo == nil {
		return ""
	}
	models, _ := p.repo.Catalog().Sample(ctx, "", maxTried)
	tried := 0
	for _, m := range slices.Backward(models) {
		for _, v := range m.Versions {
			tried++
			if tried > maxTried {
				return ""
			}
			if p.startsTensorWith(v.Root, set, name, first) {
				return m.RefTo(v.Root).String()
			}
		}
	}
	return ""
}

// startsTensorWith reports whether a version's tensor of this name has the given first chunk.
func (p *peer) startsTensorWith(root merkle.ID, set, name string, first merkle.ID) bool {
	if held, _ := p.src.Holds(merkle.KindVersion, root); !held {
		return false
	}
	id, err := merkle.Lookup(p.src, root, set, name)
	if err != nil || id.IsZero() {
		return false
	}
	tensor, err := merkle.LoadTensor(p.src, id)
	return err == nil && source.Base{Tensor: tensor}.Chunk(0) == first
}

func (p *peer) models(ctx context.Context, _ none) ([]store.Model, error) {
	if !p.served {
		if err := p.store().CheckExists(ctx); err != nil {
			return nil, err
		}
	}
	return p.store().Models(ctx)
}

func (p *peer) versions(ctx context.Context, req listRequest) ([]store.Info, error) {
	return p.store().Versions(ctx, req.Name)
}

// sameLength guards against a reply with too few or too many answers.
func sameLength(got, asked int, err error) error {
	if got != asked {
		return cmp.Or(err, wire.Violation("%d answers to %d questions", got, asked))
	}
	return err
}
