package sync

import (
	"cmp"
	"context"
	gosync "sync"

	"golang.org/x/sync/errgroup"

	"mstore/internal/net/wire"
	"mstore/internal/source"
	"mstore/merkle"
)

// An endpoint is a peer as the client sees it: its own, or one behind a Remote.
type endpoint struct {
	local        peer
	remote       *Remote
	clientChunks source.Source // with S3: the client's own chunks, which need not be read from there
}

func (e endpoint) isBucket() bool { return e.remote != nil && e.remote.bucket != nil }

// inProcess returns the peer that answers without a wire, or nil.
func (e endpoint) inProcess(ctx context.Context) (peer, error) {
	if !e.isBucket() {
		return e.local, nil
	}
	r, err := e.remote.bucket.open(ctx)
	if err != nil {
		return nil, err
	}
	return newStorePeer(ctx, r, storeAccess{pool: e.remote.pool, clientChunks: e.clientChunks}), nil
}

// ask makes one request of the endpoint.
func (o op[Request, Reply]) ask(ctx context.Context, e endpoint, req Request) (reply Reply, err error) {
	if e.remote != nil {
		e.remote.trips.Add(1)
	}
	p, err := e.inProcess(ctx)
	if err != nil {
		return reply, err
	}
	if p != nil {
		return o.answer(p, ctx, req)
	}
	err = e.remote.call(ctx, o.name, func(w *wire.Writer) error { return wire.Send(w, req) }, func(r *wire.Reader) (err error) {
		reply, err = wire.Receive[Reply](r)
		return err
	})
	return reply, err
}

// holds returns which of the objects the endpoint has, in the order of the request.
func (e endpoint) holds(ctx context.Context, req holdsRequest) ([]bool, error) {
	asked := len(req.Nodes) + len(req.Chunks) + len(req.Files)
	if asked == 0 {
		return nil, nil
	}
	reply, err := opHolds.ask(ctx, e, req)
	return reply.Held, sameLength(len(reply.Held), asked, err)
}

// streams returns how many connections to use for the wants.
func (e endpoint) streams(wants []want) int {
	const worthwhile = 8 << 20
	size := 0
	for _, w := range wants {
		if !w.byRecipe() {
			size += w.Size
		}
	}
	if e.local != nil || e.isBucket() {
		return 1
	}
	return min(e.remote.transport.Streams(), size/worthwhile+1)
}

// send returns the stream of the wanted chunks.
func (e endpoint) send(req sendRequest) chunkStream {
	return func(ctx context.Context, emit func(*dataFrame) error) error {
		p, err := e.inProcess(ctx)
		if err != nil {
			return err
		}
		if p != nil {
			return p.send(req)(ctx, emit)
		}
		return e.remote.call(ctx, opSend, func(w *wire.Writer) error { return wire.Send(w, req) },
			func(r *wire.Reader) error { return readChunks(r)(ctx, emit) })
	}
}

// merge runs streams at once. The result calls emit from several goroutines.
func merge(streams []chunkStream) chunkStream {
	return func(ctx context.Context, emit func(*dataFrame) error) error {
		g, ctx := errgroup.WithContext(ctx)
		for _, stream := range streams {
			g.Go(func() error { return stream(ctx, emit) })
		}
		return g.Wait()
	}
}

// A sink is where a transfer ends up.
type sink interface {
	// prepare sees the checked tree before any chunk moves. It returns which of
	// the chunks that the receiver lacks are needed.
	prepare(ctx context.Context, tree *merkle.Version) (needs func(merkle.ID) bool, err error)
	// receive takes chunks, and returns those that it rejected.
	receive(ctx context.Context, root merkle.ID, streams []chunkStream) ([]merkle.ID, error)
	// commit completes the version, or reports that something is still lacking.
	commit(ctx context.Context, req commitRequest) (commitReply, error)
}

// An endpoint that is a store is a sink.

func (endpoint) prepare(context.Context, *merkle.Version) (func(merkle.ID) bool, error) {
	return func(merkle.ID) bool { return true }, nil
}

func (e endpoint) receive(ctx context.Context, root merkle.ID, streams []chunkStream) (rejected []merkle.ID, err error) {
	p, err := e.inProcess(ctx)
	if err != nil {
		return nil, err
	}
	if s, ok := p.(*storePeer); ok {
		reply, err := s.receive(ctx, receiveRequest{root}, merge(streams))
		return reply.IDs, err
	}
	var mu gosync.Mutex
	g, ctx := errgroup.WithContext(ctx)
	for _, stream := range streams {
		g.Go(func() error {
			return e.remote.call(ctx, opReceive, func(w *wire.Writer) error {
				if err := wire.Send(w, receiveRequest{root}); err != nil {
					return err
				}
				return writeChunks(ctx, w, stream)
			}, func(r *wire.Reader) error {
				reply, err := wire.Receive[idList](r)
				mu.Lock()
				defer mu.Unlock()
				rejected = append(rejected, reply.IDs...)
				return err
			})
		})
	}
	err = g.Wait()
	return rejected, err
}

func (e endpoint) commit(ctx context.Context, req commitRequest) (commitReply, error) {
	return opCommit.ask(ctx, e, req)
}

// sameLength guards against a reply with too few or too many answers.
func sameLength(got, asked int, err error) error {
	if got != asked {
		return cmp.Or(err, wire.Violation("%d answers to %d questions", got, asked))
	}
	return err
}
