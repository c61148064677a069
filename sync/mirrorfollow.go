package sync

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"

	"mstore/internal/lib/work"
)

// KeepMirror is [Remote.MirrorTo], again and again. It calls updated after the first run, and after each later one that
// has changed the mirror. It waits for a model that is not there yet. failed hears of each failure that it will try to
// outlast. It returns when ctx ends, when updated fails, or at an error that waiting cannot cure.
func (r *Remote) KeepMirror(ctx context.Context, to *Remote, opts MirrorOptions, updated func(*Mirrored) error, failed func(error)) error {
	m := newMirror(r, to, opts)
	heads, names, err := m.begin(ctx)
	if err != nil {
		return err
	}
	pause := backoff.NewExponentialBackOff()
	pause.MaxInterval = time.Minute
	for first := true; ; first = false {
		if !first {
			heads, names, err = m.addChanged(ctx, heads, names)
		}
		if err == nil {
			err = m.update(ctx, names)
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if done := m.takeReport(); first && err == nil || len(done.Changed)+len(done.Notes) > 0 {
			if err := updated(done); err != nil {
				return err
			}
		}
		wait := r.pollInterval()
		switch {
		case err == nil:
			names = nil
			pause.Reset()
		case mayPass(err):
			failed(err)
			wait = max(wait, pause.NextBackOff())
		default:
			return err
		}
		if _, err := work.Receive(ctx, time.After(wait)); err != nil {
			return err
		}
	}
}

// pollInterval is longer for a bucket, which charges for each request.
func (r *Remote) pollInterval() time.Duration {
	if r.bucket != nil {
		return 10 * time.Second
	}
	return time.Second
}

// addChanged returns the source's heads as they are now, and names with the models added whose heads have moved.
// A log never goes away, so a model that the source has lost along with its log stays in the mirror.
func (m *mirror) addChanged(ctx context.Context, known map[string]head, names []string) (map[string]head, []string, error) {
	heads, _, err := m.headsOf(ctx, m.from)
	if err != nil {
		return known, names, err
	}
	for _, name := range slices.Sorted(maps.Keys(heads)) {
		if heads[name] != known[name] && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return heads, names, nil
}
