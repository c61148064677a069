package sync

import (
	"context"
	"errors"
	"maps"
	"slices"
	gosync "sync"

	"mstore/internal/chunk"
	"mstore/internal/chunk/sketch"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/net/wire"
	"mstore/internal/repo"
	"mstore/internal/repo/catalog"
	"mstore/internal/serve/scope"
	"mstore/internal/source"
	"mstore/merkle"
)

// A receiver takes chunks and versions into a store.
type receiver struct {
	repo   *repo.Repo
	bases  source.Source // what the client may see of repo
	access storeAccess
	hide   concealer
}

// keepEach runs keep on every chunk of the stream, on every core. It returns the
// chunks that keep found to be ErrCorrupt, to be asked for again.
func keepEach(ctx context.Context, pool chunk.Pool, stream chunkStream, keep func(*chunk.Scratch, *dataFrame) error) (rejected idList, err error) {
	const maxRejected = 1 << 16
	var mu gosync.Mutex
	var streamErr error
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	// Neither the link's failure nor an interruption stops the workers: what has arrived is worth keeping.
	err = work.Pipeline(context.WithoutCancel(ctx), func(working context.Context, feed work.Feed[dataFrame]) error {
		defer context.AfterFunc(working, stop)()
		streamErr = stream(ctx, func(c *dataFrame) error {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			return feed.Next(func(job *dataFrame) error {
				payload := append(job.Payload[:0], c.Payload...)
				*job = *c
				job.Payload = payload
				return nil
			})
		})
		return nil
	}, func(_ *none, c *dataFrame) error {
		err := pool.With(func(s *chunk.Scratch) error { return keep(s, c) })
		if !errors.Is(err, fault.ErrCorrupt) {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		rejected.IDs = append(rejected.IDs, c.ID)
		if len(rejected.IDs) > maxRejected {
			return err
		}
		return nil
	})
	if err != nil {
		return rejected, err
	}
	return rejected, streamErr
}

// receive verifies and stores chunks. It keeps those that came before a
// failure or an interruption, so that a rerun resumes.
func (r receiver) receive(ctx context.Context, req receiveRequest, stream chunkStream) (idList, error) {
	if req.Root.IsZero() {
		return idList{}, wire.Violation("it sends chunks of no version")
	}
	writers, leave, err := r.joinWriter(ctx, req.Root)
	if err != nil {
		return idList{}, err
	}
	needs := needsCheck{scope: r.access.scope}
	rebaser := rebaser{src: r.bases}
	rejected, err := keepEach(ctx, r.access.pool, stream, func(s *chunk.Scratch, c *dataFrame) error {
		if err := needs.check(s, &c.Encoded); err != nil {
			return err
		}
		return writers.use(func(w *repo.Writer) error {
			// put decodes and hashes even a chunk that the store has, which NoteUpload relies on.
			plain, err := rebaser.put(w, s, c)
			if err != nil {
				return err
			}
			r.access.scope.NoteUpload(c.ID)
			if c.first.tensor.IsZero() {
				return nil
			}
			return w.PutSketch(c.first.tensor, sketch.New(c.first.label, plain))
		})
	})
	if sealErr := leave(); sealErr != nil {
		return rejected, sealErr
	}
	return rejected, err
}

// commit checks a tree against the scheme, and names it if all its chunks are here.
func (r receiver) commit(ctx context.Context, req commitRequest) (commitReply, error) {
	o := req.Offer
	return r.commitWith(ctx, req, func(w *repo.Writer, tree *merkle.Version, nodes merkle.NodeMap) error {
		return withForce(ctx, o.Name, req.Force, func(force bool) error {
			return w.Commit(tree, nodes, nil, repo.Naming{Name: o.Name, Tags: o.Tags, Force: force, About: o.About})
		})
	})
}

// A commitFunc commits a checked tree, as a version or as a part.
type commitFunc func(*repo.Writer, *merkle.Version, merkle.NodeMap) error

func (r receiver) commitWith(ctx context.Context, req commitRequest, commit commitFunc) (commitReply, error) {
	if err := catalog.CheckName(req.Offer.Name); err != nil {
		return commitReply{}, err
	}
	if err := admitBlobs(ctx, req.Nodes); err != nil {
		return commitReply{}, err
	}
	sent, err := decodeNodes(req.Nodes)
	if err != nil {
		return commitReply{}, err
	}
	w, err := r.repo.NewWriter(ctx)
	if err != nil {
		return commitReply{}, err
	}
	defer w.Close()
	w.ReadFirstFrom(r.access.clientChunks)
	err = commitTree(ctx, w, overlay{sent, r.access.scope.Source(w)}, req.Offer, commit)
	if errors.As(err, new(*repo.IncompleteError)) || errors.Is(err, errAbsent) {
		return commitReply{Incomplete: true}, nil
	}
	if limits := limitsOf(ctx); limits != nil {
		limits.logs.Hurry(req.Offer.Name)
	}
	return commitReply{Warnings: r.hide.texts(r.repo.Warnings())}, err
}

func commitTree(ctx context.Context, w *repo.Writer, known overlay, o offer, commit commitFunc) error {
	if err := admitTree(ctx, known, o.Root); err != nil {
		return err
	}
	tree, nodes, err := checkTree(known, o.Root)
	if err != nil {
		return err
	}
	if err := greetingOf(w.Repo().Format()).checkScheme(o.Name, tree); err != nil {
		return err
	}
	if err := checkChunksVisible(scope.From(ctx), nodes); err != nil {
		return err
	}
	return commit(w, tree, nodes)
}

// checkTree is [merkle.Check] for a tree that a peer has sent.
func checkTree(nodes merkle.Nodes, root merkle.ID) (*merkle.Version, merkle.NodeMap, error) {
	tree, all, err := merkle.Check(nodes, root)
	if errors.Is(err, merkle.ErrInvalid) && !errors.Is(err, fault.ErrTooNew) {
		err = wire.Violation("%w", err)
	}
	return tree, all, err
}

func encodeNodes(nodes merkle.NodeMap) (blobs [][]byte) {
	for _, id := range slices.SortedFunc(maps.Keys(nodes), merkle.ID.Compare) {
		blobs = append(blobs, nodes[id].Encode())
	}
	return blobs
}

func decodeNodes(blobs [][]byte) (merkle.NodeMap, error) {
	nodes := make(merkle.NodeMap, len(blobs))
	for _, blob := range blobs {
		n, err := merkle.DecodeNode(blob)
		if err != nil {
			return nil, wire.Violation("%w", err)
		}
		nodes[n.ID()] = n
	}
	return nodes, nil
}

var errAbsent = fault.Errorf(fault.ErrCorrupt, "a node of the version is missing")

// An overlay is nodes that have arrived, over those of a source.
type overlay struct {
	arrived merkle.NodeMap
	under   source.Source
}

func (o overlay) Node(id merkle.ID) (*merkle.Node, error) {
	if n := o.arrived[id]; n != nil {
		return n, nil
	}
	if held, err := o.under.Holds(merkle.KindVersion, id); err != nil {
		return nil, err
	} else if !held {
		return nil, errAbsent
	}
	return o.under.Node(id)
}
