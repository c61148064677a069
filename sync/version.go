package sync

import (
	"cmp"
	"context"
	"slices"
	gosync "sync"
	"sync/atomic"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/repo"
	"mstore/internal/repo/catalog"
	"mstore/internal/source"
	"mstore/merkle"
	"mstore/store"
)

// Version opens the version that ref names on the remote. It fetches and checks the tree.
// A chunk crosses the link when it is read, so [Remote.PullInto] is faster for whole files.
func (r *Remote) Version(ctx context.Context, ref string) (*store.Version, error) {
	return r.VersionLike(ctx, ref, nil)
}

// VersionLike is [Remote.Version], but does not fetch the parts of the tree that like has too. like may be nil.
func (r *Remote) VersionLike(ctx context.Context, ref string, like *store.Version) (*store.Version, error) {
	var known source.Source = new(source.Empty)
	if like != nil {
		known = repo.Unwrap(like).Source
	}
	since := r.usage()
	o, err := r.resolve(ctx, ref)
	if err != nil {
		return nil, err
	}
	t := &transfer{from: r.endpoint(), to: endpoint{local: newFilePeer(known, nil, r.pool)}, offer: o}
	p := &plan{nodes: merkle.NodeMap{}, lacking: map[merkle.ID]bool{}}
	if err := retry(ctx, func() int { return 0 }, func() error { return t.walk(ctx, p, false) }); err != nil {
		return nil, err
	}
	tree, nodes, err := checkTree(overlay{p.nodes, known}, o.Root)
	if err != nil {
		return nil, err
	}
	src := &remoteSource{ctx: ctx, remote: r, offer: o, nodes: nodes, chunks: requestsOf(tree)}
	src.treeBytes.Store(r.usage().bytes - since.bytes)
	v := &store.Version{Info: o.info()}
	repo.Attach(v, &repo.Opened{Context: ctx, Called: ref, Model: o.Name, About: o.About, Source: src, Scheme: tree.Scheme})
	return v, nil
}

// Wait describes the version that ref, NAME or NAME:TAG, names on the remote, as soon as that
// is not have. It also waits for a model that is not there yet.
func (r *Remote) Wait(ctx context.Context, ref string, have merkle.ID) (store.Info, error) {
	if _, err := catalog.ParseTarget(ref); err != nil {
		return store.Info{}, err
	}
	for {
		o, err := opWait.askWithRetries(ctx, r, waitRequest{ref, have, true})
		if err != nil || !o.Root.IsZero() && o.Root != have {
			return o.info(), err
		}
	}
}

func (o offer) info() store.Info {
	return store.Info{
		Root: o.Root, Tags: append([]string{}, o.Tags...), LogicalBytes: o.Size,
		Created: o.About.Created, Message: o.About.Message, Labels: o.About.Labels, Protected: o.Protected, SlimOf: o.SlimOf,
	}
}

// requestsOf returns how to ask for each of a version's chunks.
func requestsOf(tree *merkle.Version) map[merkle.ID]source.Request {
	requests := map[merkle.ID]source.Request{}
	for _, f := range tree.Files {
		for _, c := range f.Chunks() {
			requests[c.ID] = source.Request{Chunk: c}
		}
	}
	for _, set := range tree.Sets {
		for _, t := range set.Tensors {
			for _, c := range t.Chunks {
				requests[c.ID] = source.Request{Chunk: c, Type: codec.TypeOf(t.DType)}
			}
		}
	}
	return requests
}

// A remoteSource is the [source.Fetcher] of one version on a remote.
type remoteSource struct {
	source.Empty
	ctx    context.Context // for Read
	remote *Remote
	offer  offer
	nodes  merkle.NodeMap
	chunks map[merkle.ID]source.Request

	treeBytes atomic.Int64 // that opening it moved, until a Fetch has counted them
}

func (s *remoteSource) Node(id merkle.ID) (*merkle.Node, error) { return s.nodes.Node(id) }

func (s *remoteSource) Holds(kind merkle.Kind, id merkle.ID) (bool, error) {
	if kind == merkle.KindChunk {
		return s.chunks[id].Size > 0, nil
	}
	return s.nodes[id] != nil, nil
}

func (s *remoteSource) ReadUnchecked(scratch *chunk.Scratch, id merkle.ID, buf []byte) (codec.Chunk, error) {
	return s.Read(scratch, id, buf)
}

func (s *remoteSource) Read(scratch *chunk.Scratch, id merkle.ID, buf []byte) (codec.Chunk, error) {
	request, ok := s.chunks[id]
	if !ok {
		return s.Empty.Read(scratch, id, buf)
	}
	// The caller may hold one of the Remote's Scratches, so this does not wait for another.
	own := make(chunk.Pool, 1)
	own <- new(chunk.Scratch)
	_, err := s.fetch(s.ctx, own, []source.Request{request}, &s.Empty, func(_ merkle.ID, data []byte) error {
		buf = append(buf[:0], data...)
		return nil
	})
	return codec.Chunk{Type: request.Type, Data: buf}, err
}

// Fetch implements [source.Fetcher].
func (s *remoteSource) Fetch(ctx context.Context, requests []source.Request, held source.Source, use func(merkle.ID, []byte) error) (int64, error) {
	return s.fetch(ctx, s.remote.pool, requests, held, use)
}

func (s *remoteSource) fetch(ctx context.Context, pool chunk.Pool, requests []source.Request, held source.Source, use func(merkle.ID, []byte) error) (int64, error) {
	since := s.remote.usage()
	sink := &memorySink{pool: pool, held: held, use: use, arrived: map[merkle.ID]bool{}}
	here := endpoint{local: newFilePeer(held, nil, pool)}
	t := &transfer{from: s.remote.endpoint(), to: here, sink: sink, offer: s.offer, moved: map[merkle.ID]measuredWant{}}
	if t.from.isBucket() {
		t.from.clientChunks = held
	}
	wants := make([]want, len(requests))
	for i, r := range requests {
		wants[i] = want{ID: r.ID, Size: r.Size, Type: cmp.Or(r.Type, s.chunks[r.ID].Type), Base: r.Base}
	}
	p := &plan{greetReply: greetingOf(chunk.Format)}
	err := retry(ctx, func() int { return len(sink.arrived) }, func() error {
		// What is rejected is asked for again with no base.
		for try := 0; ; try++ {
			wants = slices.DeleteFunc(wants, func(w want) bool { return sink.arrived[w.ID] })
			if len(wants) == 0 {
				return nil
			}
			if try == 3 {
				return fault.Errorf(fault.ErrCorrupt, "chunk %s of %s arrived damaged three times", wants[0].ID.Short(), s.offer.Name)
			}
			if _, err := t.move(ctx, p, wants, work.Progress(nil).Start("", 0)); err != nil {
				return err
			}
			t.from.clientChunks = nil
			for i := range wants {
				wants[i].Base = merkle.ID{}
			}
		}
	})
	return s.remote.usage().bytes - since.bytes + s.treeBytes.Swap(0), err
}

// A memorySink hands each chunk to a function, once it is checked. Only receive is ever called.
type memorySink struct {
	sink
	pool chunk.Pool
	held source.Source
	use  func(merkle.ID, []byte) error

	mu      gosync.Mutex
	arrived map[merkle.ID]bool
}

func (s *memorySink) receive(ctx context.Context, _ merkle.ID, streams []chunkStream) ([]merkle.ID, error) {
	bases := source.NewBases(s.held)
	rejected, err := keepEach(ctx, s.pool, merge(streams), func(scratch *chunk.Scratch, c *dataFrame) error {
		plain, err := bases.Decode(scratch, &c.Encoded)
		if err != nil {
			return err
		}
		if err := s.use(c.ID, plain.Data); err != nil {
			return err
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.arrived[c.ID] = true
		return nil
	})
	return rejected.IDs, err
}
