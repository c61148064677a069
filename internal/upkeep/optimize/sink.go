package optimize

import (
	"context"
	"sync"
	"time"

	"mstore/internal/chunk"
	"mstore/internal/repo"
)

// checkpointEvery is the most work that a crash loses, beside that in hand.
const checkpointEvery = 15 * time.Second

// A sink writes drafts, and now and then makes them durable.
type sink struct {
	mu     sync.Mutex
	writer *repo.Writer
	sealed time.Time
}

func newSink(ctx context.Context, r *repo.Repo) (*sink, error) {
	// What is finished is worth keeping after an interrupt.
	w, err := r.NewWriter(context.WithoutCancel(ctx))
	return &sink{writer: w, sealed: time.Now()}, err
}

// put writes drafts in order. No checkpoint comes between them.
func (s *sink) put(drafts []draft) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, d := range drafts {
		if d.payload != nil {
			if err := s.writer.PutCopy(d.Entry, d.payload); err != nil {
				return err
			}
		}
	}
	return s.checkpoint()
}

// putPredicted writes a draft, and its recipe unless the store has that.
func (s *sink) putPredicted(scratch *chunk.Scratch, d draft, recipe []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.writer.PutPredicted(scratch, d.Entry, d.payload, recipe); err != nil {
		return err
	}
	return s.checkpoint()
}

func (s *sink) checkpoint() error {
	if time.Since(s.sealed) < checkpointEvery {
		return nil
	}
	s.sealed = time.Now()
	return s.writer.Seal()
}

// close returns the size of the new packs.
func (s *sink) close() (int64, error) {
	defer s.writer.Close()
	err := s.writer.Seal()
	return s.writer.StoredBytes(), err
}
