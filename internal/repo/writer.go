package repo

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"

	"mstore/internal/index"
	"mstore/internal/pack"
	"mstore/merkle"
)

// Where a pack is closed. A killed transfer loses the open pack of each of its
// connections, so its packs are smaller.
const (
	packSize         = 32 << 20
	transferPackSize = 12 << 20
)

// A Writer adds objects to a store. Its Put methods are safe for concurrent
// use. Nothing survives a crash until Seal or Commit has returned nil.
type Writer struct {
	// View reads what was in the store before, less the packs that gc is deleting.
	*View
	owner    pack.Owner
	transfer merkle.ID // the root that is being received, or zero
	claims   []string

	flushing errgroup.Group

	mu      sync.Mutex
	open    *pack.Writer
	packs   []*writtenPack
	written map[pack.Key]*index.Copy // nil while a chunk is being encoded
	stored  int64
	failure error
}

type writtenPack struct {
	*pack.Writer
	copies    []index.Copy
	published bool
	indexed   bool
}

// NewWriter creates the store if need be. The Writer's packs stay out of sight
// until Commit, so that a failure leaves the store as it was.
func (r *Repo) NewWriter(ctx context.Context) (*Writer, error) {
	return r.NewTransfer(ctx, merkle.ID{})
}

// NewTransfer is [Repo.NewWriter] for receiving root. Each pack appears as soon
// as it is full, and stays claimed until someone commits root, so that a rerun resumes.
func (r *Repo) NewTransfer(ctx context.Context, root merkle.ID) (*Writer, error) {
	if err := r.create(ctx); err != nil {
		return nil, err
	}
	if err := r.Refresh(ctx); err != nil {
		return nil, err
	}
	w := &Writer{View: r.View(ctx), transfer: root, written: map[pack.Key]*index.Copy{}}
	_, _ = rand.Read(w.owner[:])
	w.flushing.SetLimit(2)
	return w, w.AvoidDoomed()
}

// StoredBytes returns the size of the packs that the Writer has finished.
func (w *Writer) StoredBytes() int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.stored
}

// write appends an object to the open pack.
func (w *Writer) write(e pack.Entry, data []byte) error {
	e.CRC = pack.Checksum(data)
	w.mu.Lock()
	err := w.writeLocked(e, data)
	var full *writtenPack
	if err == nil && (w.open.Size >= packSize || w.open.Size >= transferPackSize && !w.transfer.IsZero()) {
		full, err = w.finishLocked()
	}
	w.mu.Unlock()
	if err != nil {
		return w.fail(err)
	}
	if full != nil {
		w.flush(full)
	}
	return nil
}

func (w *Writer) writeLocked(e pack.Entry, data []byte) (err error) {
	if w.failure != nil {
		return w.failure
	}
	if w.open == nil {
		if len(w.packs) == 0 {
			if err := w.claimOwn(); err != nil {
				return err
			}
		}
		if w.open, err = pack.Create(w.ctx, w.repo.backend, w.owner); err != nil {
			return err
		}
		w.packs = append(w.packs, &writtenPack{Writer: w.open})
	}
	c := index.Copy{Pack: w.open.Name}
	if c.Entry, err = w.open.Add(e, data); err != nil {
		w.failure = err
		return err
	}
	if e.Kind != pack.Chunk {
		c.Data = data
	}
	p := w.packs[len(w.packs)-1]
	p.copies, w.written[e.Key] = append(p.copies, c), &c
	return nil
}

func (w *Writer) finishLocked() (*writtenPack, error) {
	p := w.packs[len(w.packs)-1]
	w.open = nil
	w.failure = p.Finish()
	w.stored += p.Size
	return p, w.failure
}

// fail makes every later write fail too, and returns err with its context.
func (w *Writer) fail(err error) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.failure == nil {
		w.failure = err
	}
	return fmt.Errorf("write to the store in %s: %w", w.repo.location, w.failure)
}

// flush makes a full pack durable while the next one fills.
func (w *Writer) flush(p *writtenPack) {
	w.flushing.Go(func() error {
		err := p.Upload.Flush()
		if err == nil && !w.transfer.IsZero() {
			err = p.Upload.Publish()
			p.published = err == nil
		}
		if err != nil {
			return w.fail(err)
		}
		return nil
	})
}

// drain finishes the open pack, and waits until all packs are durable.
func (w *Writer) drain() error {
	err := w.failure
	if w.open != nil && err == nil {
		var p *writtenPack
		if p, err = w.finishLocked(); err == nil {
			w.flush(p)
		}
	}
	if err = errors.Join(err, w.flushing.Wait()); err != nil {
		return w.fail(err)
	}
	return nil
}

// Seal publishes and indexes all that has been put. No Put may run beside it.
func (w *Writer) Seal() error {
	if err := w.drain(); err != nil {
		return err
	}
	var contents []index.Contents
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
	return w.repo.indexed(w.ctx, func(x *index.Index) error { return x.Add(contents) })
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
