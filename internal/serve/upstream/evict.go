package upstream

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	"mstore/internal/lib/work"
	"mstore/internal/upkeep"
	"mstore/merkle"
)

const (
	recordUsesEvery = time.Minute
	// A pull takes several requests. One that has just found an evicted version gets so long to begin its last.
	pullLead = 2 * time.Second
	// gc waits no longer than this for the requests in progress.
	longestRequest = 10 * time.Minute
)

// An evictor keeps the fetched versions within their limit.
type evictor struct {
	due chan struct{}

	mu       sync.Mutex
	uses     map[string]map[merkle.ID]time.Time // by model, since they were last recorded
	requests *sync.WaitGroup                    // those that have begun since gc last waited
}

func (e *evictor) init() {
	e.due, e.uses, e.requests = make(chan struct{}, 1), map[string]map[merkle.ID]time.Time{}, new(sync.WaitGroup)
	e.wake() // the limit may be lower than it was
}

func (e *evictor) wake() { signal(e.due) }

func signal(due chan<- struct{}) {
	select {
	case due <- struct{}{}:
	default:
	}
}

func (e *evictor) use(name string, root merkle.ID) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.uses[name] == nil {
		e.uses[name] = map[merkle.ID]time.Time{}
	}
	e.uses[name][root] = time.Now()
}

// Attach makes the Cache that of each request, and keeps gc from freeing what a request may be sending.
func (c *Cache) Attach(h http.Handler) http.Handler {
	if c == nil {
		return h
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c.evictor.mu.Lock()
		requests := c.evictor.requests
		requests.Add(1)
		c.evictor.mu.Unlock()
		defer requests.Done()
		h.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), cacheKey{}, c)))
	})
}

// awaitRequests returns once the requests that may have found a version which is now removed have ended.
func (e *evictor) awaitRequests(ctx context.Context) error {
	if _, err := work.Receive(ctx, time.After(pullLead)); err != nil {
		return err
	}
	e.mu.Lock()
	requests := e.requests
	e.requests = new(sync.WaitGroup)
	e.mu.Unlock()
	waiting, cancel := context.WithTimeout(ctx, longestRequest)
	go func() {
		requests.Wait()
		cancel()
	}()
	<-waiting.Done()
	return ctx.Err()
}

// recordUses writes the times of use to the ledgers, where a restart and other servers find them.
func (c *Cache) recordUses(ctx context.Context) error {
	c.evictor.mu.Lock()
	uses := c.evictor.uses
	c.evictor.uses = map[string]map[merkle.ID]time.Time{}
	c.evictor.mu.Unlock()
	for name, times := range uses {
		err := c.ledgers.update(ctx, name, func(l *ledger) error {
			for root, used := range times {
				if f, ok := l.Versions[root]; ok && used.After(f.Used) {
					f.Used = used
					l.Versions[root] = f
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// evictWhenDue runs until the Cache stops. Freeing has a goroutine of its own, because it waits for requests.
func (c *Cache) evictWhenDue() {
	evicted := make(chan struct{}, 1)
	c.workers.Go(func() {
		for {
			if _, err := work.Receive(c.ctx, evicted); err != nil {
				return
			}
			c.reportUnlessStopped(c.free(c.ctx))
		}
	})
	if c.opts.MaxBytes > 0 {
		signal(evicted) // the last server may have stopped before it got to that
	}
	for tick := time.Tick(recordUsesEvery); ; {
		select {
		case <-c.ctx.Done():
			return
		case <-tick:
			c.reportUnlessStopped(c.recordUses(c.ctx))
		case <-c.evictor.due:
			if c.opts.MaxBytes == 0 {
				continue
			}
			count, err := c.evict(c.ctx)
			c.reportUnlessStopped(err)
			if count > 0 {
				signal(evicted)
			}
		}
	}
}

func (c *Cache) reportUnlessStopped(err error) {
	if c.ctx.Err() == nil {
		c.report(err, "")
	}
}

type candidate struct {
	name string
	root merkle.ID
	fetched
}

// leastUsed returns the versions that must go for the rest to fit the limit. The one that was used last always stays.
func leastUsed(holdings []*holding, limit int64) map[string][]merkle.ID {
	var all []candidate
	var total int64
	for _, h := range holdings {
		for _, root := range h.removable() {
			all = append(all, candidate{h.Name, root, h.Versions[root]})
			total += h.Versions[root].Size
		}
	}
	slices.SortStableFunc(all, func(a, b candidate) int { return a.Used.Compare(b.Used) })
	going := map[string][]merkle.ID{}
	for ; total > limit && len(all) > 1; all = all[1:] {
		going[all[0].name] = append(going[all[0].name], all[0].root)
		total -= all[0].Size
	}
	return going
}

func (c *Cache) evict(ctx context.Context) (count int, err error) {
	// While a version takes the place of one with fewer files, both would count.
	c.keeper.listing.Lock()
	defer c.keeper.listing.Unlock()
	if err := c.recordUses(ctx); err != nil {
		return 0, err
	}
	holdings, err := c.ledgers.all(ctx)
	if err != nil {
		return 0, err
	}
	for name, roots := range leastUsed(holdings, c.opts.MaxBytes) {
		removed, err := c.remove(ctx, name, func(_ *holding, root merkle.ID) bool { return slices.Contains(roots, root) })
		for _, root := range removed {
			c.host.Log.Info("evicted", "model", name, "root", root.String())
		}
		if count += len(removed); err != nil {
			return count, err
		}
	}
	return count, nil
}

// free runs gc for the fetched versions that have been removed. Any other removal can still be undone afterwards.
func (c *Cache) free(ctx context.Context) error {
	holdings, err := c.ledgers.all(ctx)
	if err != nil {
		return err
	}
	records, names := map[string]bool{}, map[string]bool{}
	for _, h := range holdings {
		for _, record := range h.Removed {
			records[record], names[h.Name] = true, true
		}
	}
	if len(records) == 0 {
		return nil
	}
	if err := c.evictor.awaitRequests(ctx); err != nil {
		return err
	}
	var collected *upkeep.Collected
	err = c.repo.Reorganise(ctx, func() (err error) {
		collected, err = upkeep.GC(ctx, c.repo, upkeep.GCOptions{OnlyFinal: records})
		return err
	})
	if err != nil {
		return err
	}
	for name := range names {
		err := c.ledgers.update(ctx, name, func(l *ledger) error {
			l.Removed = slices.DeleteFunc(l.Removed, func(record string) bool { return records[record] })
			return nil
		})
		if err != nil {
			return err
		}
	}
	c.host.Log.Info("freed", "freed_bytes", collected.FreedBytes, "stored_bytes", collected.StoredBytes)
	return nil
}
