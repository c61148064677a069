package sync

import (
	"context"
	gosync "sync"
	"sync/atomic"

	"mstore/internal/repo"
	"mstore/merkle"
)

// chunksPerWriter bounds a transfer's memory: a repo.Writer remembers each chunk that it has taken.
const chunksPerWriter = 4096

// A rollingWriter receives one version through a series of repo.Writers. Only use is safe for concurrent use.
type rollingWriter struct {
	open  func() (*repo.Writer, error)
	taken atomic.Int64

	mu      gosync.RWMutex // held for writing while current is replaced
	current *repo.Writer
}

func (r receiver) newRollingWriter(ctx context.Context, root merkle.ID) (*rollingWriter, error) {
	w := &rollingWriter{open: func() (*repo.Writer, error) {
		next, err := r.repo.NewTransfer(ctx, root)
		if err != nil {
			return nil, err
		}
		next.ReadFirstFrom(r.access.clientChunks)
		return next, nil
	}}
	var err error
	w.current, err = w.open()
	return w, err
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
