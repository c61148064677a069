package sync

import (
	"context"
	"errors"
	gosync "sync"
	"time"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/poll"
	"mstore/internal/net/wire"
	"mstore/internal/repo"
	"mstore/internal/repo/catalog"
)

// A logWatcher tells those who wait for a model, by its name, of each change to its log.
// Only the log is shared by all the processes that may add a version, so it is polled.
type logWatcher = poll.Poller[string, *logState]

// A logState is a model between two changes.
type logState struct {
	model *catalog.Model // nil if it has no versions
	err   error

	mu     gosync.Mutex
	offers map[string]offer // by ref
}

func newLogWatcher(r *repo.Repo) *logWatcher {
	interval := 50 * time.Millisecond
	if r.Distant() {
		interval = 500 * time.Millisecond
	}
	return poll.New(interval, func(ctx context.Context, name string, last *logState) *logState {
		m, err := r.Model(ctx, name)
		if errors.Is(err, fault.ErrNotFound) {
			m, err = nil, nil
		}
		if err == nil && last != nil && last.err == nil && sameLog(m, last.model) {
			return last
		}
		return &logState{model: m, err: err, offers: map[string]offer{}}
	})
}

func sameLog(a, b *catalog.Model) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.Entries == b.Entries && a.Changed.Equal(b.Changed)
}

// wait answers once ref names something other than what the client has, or after
// a while. The offer is empty if it does not.
func (n names) wait(ctx context.Context, req waitRequest) (offer, error) {
	ref, err := catalog.ParseTarget(req.Ref)
	if err != nil {
		return offer{}, err
	}
	hasNews := func(s *logState) bool {
		if s.model == nil {
			return false
		}
		v, err := s.model.Resolve(ref)
		return err == nil && v.Root != req.Have
	}
	watcher := newLogWatcher(n.repo)
	if limits := limitsOf(ctx); limits != nil && req.Patient {
		watcher = limits.logs
	}
	waiting, cancel := ctx, func() {}
	if req.Patient {
		waiting, cancel = context.WithTimeout(ctx, longestWait(ctx))
	}
	defer cancel()
	state, err := watcher.Until(waiting, ref.Name, func(s *logState) bool { return !req.Patient || s.err != nil || hasNews(s) })
	switch {
	case err != nil:
		return offer{}, context.Cause(ctx) // nil if only the while is over
	case state.err != nil || !hasNews(state):
		return offer{}, state.err
	}
	return state.offerOf(ctx, n, req.Ref)
}

// longestWait is longer for clients that have not been promised less, since asking again is most of an idle follower's cost.
func longestWait(ctx context.Context) time.Duration {
	if _, stated := wire.TimeoutOf(ctx); stated {
		return 2 * time.Minute
	}
	return 25 * time.Second
}

// offerOf resolves a ref once for all who have waited for it.
func (s *logState) offerOf(ctx context.Context, n names, ref string) (offer, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if o, ok := s.offers[ref]; ok {
		return o, nil
	}
	o, err := n.resolve(ctx, resolveRequest{ref})
	if err == nil {
		s.offers[ref] = o
	}
	return o, err
}
