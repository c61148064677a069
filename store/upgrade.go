package store

import "context"

// Upgraded describes a run of [Store.Upgrade].
type Upgraded struct {
	Format  int      `json:"format"`  // the store's, now
	Changed bool     `json:"changed"` // it had an older one
	Notes   []string `json:"notes,omitempty"`
}

// Upgrade gives the store the newest format, after which older releases refuse it. It
// rewrites no packs, may be interrupted, and runs beside readers and writers.
func (s *Store) Upgrade(ctx context.Context) (*Upgraded, error) {
	if err := s.CheckExists(ctx); err != nil {
		return nil, err
	}
	changed, err := s.repo().Upgrade(ctx)
	if err != nil {
		return nil, err
	}
	s.repo().UpdateShared(ctx)
	return &Upgraded{Format: s.repo().Format(), Changed: changed, Notes: s.repo().Warnings()}, nil
}
