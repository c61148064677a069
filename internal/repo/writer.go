package repo

import (
	"context"
	"crypto/rand"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"

	"mstore/internal/chunk"
	"mstore/internal/chunk/sketch"
	"mstore/internal/lib/work"
	"mstore/internal/repo/backend"
	"mstore/internal/repo/index"
	"mstore/internal/repo/pack"
	"mstore/internal/repo/segment"
	"mstore/merkle"
)

// A Writer adds objects to a store. Its Put methods are safe for concurrent
// use. Nothing survives a crash until Seal or Commit has returned nil.
type Writer struct {
	// View reads what was in the store before, less the packs that gc is deleting.
	*View
	owner    pack.Owner
	transfer merkle.ID     // the root that is being received, or zero
	eager    bool          // each pack appears as soon as it is full
	oneWay   bool          // it only writes: nothing is looked up, indexed or committed, so it remembers no copy
	methods  chunk.Methods // that the store's format allows
	claims   []string      // to release
	claimed  int           // how many it has made

	records []segment.Excerpt // for the shared index

	flushing errgroup.Group

	mu       sync.Mutex
	open     [lanes]openPacks
	packIdle sync.Cond       // signalled when a pack may be taken or opened, and on failure
	packsTo  backend.Backend // which adds parity if the store keeps it; set before the first pack
	packs    []*writtenPack
	written  map[pack.Key]*index.Copy // nil while a chunk is being encoded
	spares   map[merkle.ID]pack.Name
	sketches map[merkle.ID]*sketch.Sketch // wait here, so that chunks lie side by side
	stored   int64
	failure  error
}

// NewWriter creates the store if need be. The Writer's packs stay out of sight
// until Commit, so that a failure leaves the store as it was.
func (r *Repo) NewWriter(ctx context.Context) (*Writer, error) {
	return r.NewTransfer(ctx, merkle.ID{})
}

// NewTransfer is [Repo.NewWriter] for receiving root. Each pack appears as soon
// as it is full, and stays claimed until someone commits root, so that a rerun resumes.
func (r *Repo) NewTransfer(ctx context.Context, root merkle.ID) (*Writer, error) {
	if err := r.Create(ctx); err != nil {
		return nil, err
	}
	r.CheckConditions(ctx)
	if err := r.Catchup(ctx); err != nil {
		return nil, err
	}
	w := r.newWriter(ctx)
	w.transfer, w.eager = root, w.eager || !root.IsZero()
	if r.Distant() && !root.IsZero() {
		w.flushing.SetLimit(2*packSize/transferPackSize - 1) // as many bytes as other Writers hold on few cores, since one upload is slow
	}
	return w, w.SkipUnsafePacks()
}

// NewCopier returns a Writer for gc, which only puts copies. It touches neither the store nor the
// index until then, remembers no copy, and publishes each pack as soon as it is full.
func (r *Repo) NewCopier(ctx context.Context) *Writer {
	w := r.newWriter(ctx)
	w.eager, w.oneWay = true, true
	return w
}

// newWriter touches neither the store nor the index.
func (r *Repo) newWriter(ctx context.Context) *Writer {
	w := &Writer{View: r.View(ctx), eager: r.Distant(), written: map[pack.Key]*index.Copy{}}
	w.spares, w.sketches = map[merkle.ID]pack.Name{}, map[merkle.ID]*sketch.Sketch{}
	_, _ = rand.Read(w.owner[:])
	w.packIdle.L = &w.mu
	w.flushing.SetLimit(max(2, work.Workers()/2))
	if r.Distant() { // each waits in memory
		w.flushing.SetLimit(max(2, work.Workers()/4))
	}
	w.methods = chunk.MethodsOf(r.Format())
	return w
}

// StoredBytes returns the size of the packs that the Writer has finished.
func (w *Writer) StoredBytes() int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.stored
}

// PublishedBytes returns the size of those that have appeared in the store. No Put may run beside it.
func (w *Writer) PublishedBytes() (size int64) {
	for _, p := range w.packs {
		if p.published {
			size += p.Size
		}
	}
	return size
}

// PutCopy stores one more copy of an object. The caller vouches that data decodes to it.
func (w *Writer) PutCopy(e pack.Entry, data []byte) error {
	if e.Version() > 1 {
		return w.write(derivedLane, e, data)
	}
	return w.write(mainLane, e, data)
}

// PutSpare is PutCopy for a spare copy.
func (w *Writer) PutSpare(e pack.Entry, data []byte) error { return w.write(spareLane, e, data) }

// fail makes every later write fail too, and returns err with its context.
func (w *Writer) fail(err error) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.failure == nil {
		w.failure = err
		w.packIdle.Broadcast()
	}
	return fmt.Errorf("write to the store in %s: %w", w.repo.location, w.failure)
}

// Flush finishes the open packs, and waits until all packs are durable.
func (w *Writer) Flush() error {
	for id, s := range w.sketches {
		delete(w.sketches, id)
		if err := w.PutCopy(pack.Entry{Key: pack.SketchKey(id)}, s.Encode()); err != nil {
			return err
		}
	}
	if err := w.finishAll(); err != nil {
		return err
	}
	return w.flushing.Wait()
}

// Seal publishes and indexes all that has been put. No Put may run beside it.
func (w *Writer) Seal() error {
	if err := w.Flush(); err != nil {
		return err
	}
	var contents []index.Contents
	before, _ := w.repo.backend.Changed(pack.Dir)
	for _, p := range w.packs {
		if !p.published {
			if err := p.Upload.Publish(); err != nil {
				return w.fail(err)
			}
			p.published = true
		}
		if !p.indexed {
			contents, p.indexed = append(contents, index.Contents{Name: p.Name, Size: p.Size, Copies: p.copies}), true
		}
	}
	if len(contents) == 0 {
		return nil
	}
	after, _ := w.repo.backend.Changed(pack.Dir)
	return w.repo.withIndex(w.ctx, func(x *index.Index) error { return x.Advance(contents, before, after) })
}

// Close discards what has not been published, and gives up the Writer's claims.
// A transfer keeps the claim on its own packs.
func (w *Writer) Close() {
	_ = w.flushing.Wait()
	for _, p := range w.packs {
		p.Upload.Abort()
	}
	w.release()
}
