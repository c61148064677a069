package sync

import (
	"context"
	gosync "sync"
	"sync/atomic"

	"mstore/internal/repo"
	"mstore/internal/serve/tokens"
	"mstore/merkle"
)

// chunksPerWriter bounds a transfer's memory: a repo.Writer remembers each chunk that it has taken.
const chunksPerWriter = 4096

// A rollingWriter receives one version through a series of repo.Writers. It is safe for concurrent use.
type rollingWriter struct {
	open  func() (*repo.Writer, error)
	taken atomic.Int64
	users int // requests; the lock of their openWriters guards it

	mu      gosync.RWMutex // held for writing while current is sealed or replaced
	current *repo.Writer
}

// openWriters lets the connections of one push write to the same packs. A killed server
// then loses one unfinished pack, and not one for each connection.
type openWriters struct {
	mu      gosync.Mutex
	writers map[writerKey]*rollingWriter
}

type writerKey struct {
	root  merkle.ID
	token string // its name
}

// joinWriter returns the writer for a version's chunks. leave seals what has been put so far.
func (r receiver) joinWriter(ctx context.Context, root merkle.ID) (w *rollingWriter, leave func() error, err error) {
	all, key := new(openWriters), writerKey{root: root}
	if limits := limitsOf(ctx); limits != nil {
		all, key.token = &limits.writers, tokens.From(ctx).Name
	}
	w, part := all.join(key, func() (*repo.Writer, error) {
		next, err := r.repo.NewTransfer(context.WithoutCancel(ctx), root)
		if err != nil {
			return nil, err
		}
		next.ReadFirstFrom(r.access.clientChunks)
		return next, nil
	})
	if err := w.prepare(); err != nil {
		part()
		return nil, nil, err
	}
	return w, func() error {
		defer part()
		return w.seal()
	}, nil
}

// join returns the writer under key. Once anyone has parted from it, it takes no one new:
// it may have failed, and what it knows of the store grows old.
func (o *openWriters) join(key writerKey, open func() (*repo.Writer, error)) (w *rollingWriter, part func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.writers == nil {
		o.writers = map[writerKey]*rollingWriter{}
	}
	if o.writers[key] == nil {
		o.writers[key] = &rollingWriter{open: open}
	}
	w = o.writers[key]
	w.users++
	return w, func() {
		o.mu.Lock()
		if o.writers[key] == w {
			delete(o.writers, key)
		}
		w.users--
		last := w.users == 0
		o.mu.Unlock()
		if last && w.current != nil {
			w.current.Close()
		}
	}
}

// prepare opens the first Writer, or brings the open one up to date for a further request.
func (w *rollingWriter) prepare() (err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.current != nil {
		return w.current.SkipUnsafePacks()
	}
	w.current, err = w.open()
	return err
}

// use runs put, which stores one chunk.
func (w *rollingWriter) use(put func(*repo.Writer) error) error {
	if w.taken.Add(1)%chunksPerWriter == 0 {
		if err := w.roll(); err != nil {
			return err
		}
	}
	w.mu.RLock()
	defer w.mu.RUnlock()
	return put(w.current)
}

func (w *rollingWriter) seal() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.current.Seal()
}

func (w *rollingWriter) roll() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := w.current.Seal(); err != nil {
		return err
	}
	next, err := w.open()
	if err != nil {
		return err
	}
	w.current.Close()
	w.current = next
	return nil
}
