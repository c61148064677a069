// Package budget shares a fixed number of bytes among a server's requests. A
// request takes bytes before it allocates them, and waits if there are none.
//
// The bytes are split into one pool for each [Class], so that requests of one class
// cannot starve those of another. A request is in one pool at a time. Two rules
// exclude deadlock: a request only ever moves to a later class, and of those that
// hold bytes of a pool, only one may wait for more of it. Any other gets [ErrBusy].
//
// What requests leave free is put to two uses that make nobody wait for long: buffers that
// a request can do without, in spare.go, and results that requests share, in results.go.
package budget

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"

	"mstore/internal/lib/fault"
)

// A Class is a kind of request, by how much it holds and for how long.
type Class int

// The classes, in the order in which a request may pass through them.
const (
	Small  Class = iota // little, and only while the server works
	Stream              // buffers for chunks, for as long as a transfer lasts
	Large               // a long message, reply or tree
	classes
)

// Allowance is what each request may use without drawing on a pool. The caller
// must bound the number of requests.
const Allowance = 64 << 10

// ErrBusy refuses a request that can neither go on nor wait. It may be made again.
var ErrBusy = errors.New("the server is busy")

// Limits size a [Budget].
type Limits struct {
	Small, Stream, Large int64 // the bytes in each pool
	Waiting              int   // how many requests may wait at once
	Requests             int   // how many can be in progress, or 0 for any number
}

// A Budget is safe for concurrent use.
type Budget struct {
	limits  Limits
	active  atomic.Int64 // requests in progress
	results *results

	mu         sync.Mutex
	spare      int64 // bytes of the Stream pool that are lent as spare
	pools      [classes]pool
	mayWait    int   // how many more requests
	parked     int64 // bytes of the Small pool whose holders wait for something else
	used, peak int64
}

type pool struct {
	size, free int64
	largest    int64     // that one request may hold
	queue      []*waiter // a holder that needs more comes first
}

type waiter struct {
	bytes   int64
	holder  bool
	granted chan struct{}
}

// New returns a Budget of which nothing is taken.
func New(l Limits) *Budget {
	return &Budget{limits: l, results: newResults(l.Large), mayWait: l.Waiting, pools: [classes]pool{
		Small:  {size: l.Small, free: l.Small, largest: l.Small / 8},
		Stream: {size: l.Stream, free: l.Stream, largest: l.Stream / 2},
		Large:  {size: l.Large, free: l.Large, largest: l.Large},
	}}
}

// Used returns the bytes that are taken, and the most that ever were.
func (b *Budget) Used() (now, peak int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used, b.peak
}

// A Lease is one request's part of a Budget. It is for one goroutine at a time.
// A nil Lease grants everything.
type Lease struct {
	ctx    context.Context
	budget *Budget
	class  Class
	needed int64
	held   int64 // of its class's pool: needed, or 0 within the Allowance

	began     uint64 // by the clock of the results
	impatient bool   // it gets ErrBusy in place of a wait
	waitsLong func() // or nil
}

type leaseKey struct{}

// Open starts a request, which waits no longer than ctx lasts. The returned context carries the Lease.
func (b *Budget) Open(ctx context.Context) (context.Context, *Lease) {
	l := &Lease{ctx: ctx, budget: b, began: b.results.now()}
	return context.WithValue(ctx, leaseKey{}, l), l
}

// From returns the Lease that ctx carries, or nil.
func From(ctx context.Context) *Lease {
	l, _ := ctx.Value(leaseKey{}).(*Lease)
	return l
}

// longWait is how long a request waits before its client should hear of it.
const longWait = time.Second

// OnLongWait has tell called whenever the request has waited for a second. tell must not block.
func (l *Lease) OnLongWait(tell func()) { l.waitsLong = tell }

// Largest returns the most that one request can hold.
func (l *Lease) Largest() int64 { return l.budget.pools[Large].largest }

// Grow takes n more bytes, as a request of at least the given class.
func (l *Lease) Grow(class Class, n int64) error {
	if l == nil {
		return nil
	}
	b, needed := l.budget, l.needed+n
	if l.held == 0 && needed <= Allowance {
		l.needed = needed
		return nil
	}
	class = max(class, l.class)
	for class < classes && needed > b.pools[class].largest {
		class++
	}
	if class == classes {
		err := fmt.Errorf("the request needs more than the %s of memory that the server has for one", humanize.IBytes(uint64(l.Largest())))
		return fault.WithHint(err, "start `mstore serve` with a larger --memory")
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	w := &waiter{bytes: needed, holder: class == l.class && l.held > 0, granted: make(chan struct{})}
	if w.holder {
		w.bytes -= l.held
	}
	if err := l.take(&b.pools[class], w); err != nil {
		return err
	}
	if !w.holder {
		b.give(&b.pools[l.class], l.held)
	}
	l.class, l.needed, l.held = class, needed, needed
	return nil
}

// take queues w until the pool grants it. The Budget's lock is held.
func (l *Lease) take(p *pool, w *waiter) error {
	b := l.budget
	switch {
	case w.bytes <= p.free && (w.holder || len(p.queue) == 0):
		b.grant(p, w)
		return nil
	case !w.holder:
		p.queue = append(p.queue, w)
	case len(p.queue) > 0 && p.queue[0].holder:
		return ErrBusy
	default:
		p.queue = slices.Insert(p.queue, 0, w)
	}
	err := l.wait(w.granted)
	select {
	case <-w.granted: // perhaps just as the wait failed
		return nil
	default:
	}
	p.queue = slices.DeleteFunc(p.queue, func(other *waiter) bool { return other == w })
	b.give(p, 0) // those behind it may fit
	return err
}

// wait receives from ready, if the request may wait. It lets go of the Budget's lock meanwhile.
func (l *Lease) wait(ready <-chan struct{}) error {
	b := l.budget
	var parked int64
	if l.class == Small {
		parked = l.held
	}
	if l.impatient || b.mayWait == 0 || b.parked+parked > b.pools[Small].size/2 {
		return ErrBusy
	}
	b.mayWait, b.parked = b.mayWait-1, b.parked+parked
	b.mu.Unlock()
	defer func() {
		b.mu.Lock()
		b.mayWait, b.parked = b.mayWait+1, b.parked-parked
	}()
	if l.waitsLong != nil {
		defer time.AfterFunc(longWait, l.waitsLong).Stop()
	}
	select {
	case <-ready:
		return nil
	case <-l.ctx.Done():
		return context.Cause(l.ctx)
	}
}

func (b *Budget) grant(p *pool, w *waiter) {
	b.use(p, w.bytes)
	close(w.granted)
}

// use takes n bytes from a pool, or returns them if n is negative.
func (b *Budget) use(p *pool, n int64) {
	p.free, b.used = p.free-n, b.used+n
	b.peak = max(b.peak, b.used)
	if p == &b.pools[Large] {
		b.results.setLimit(p.free)
	}
}

func (b *Budget) give(p *pool, n int64) {
	b.use(p, -n)
	for len(p.queue) > 0 && p.queue[0].bytes <= p.free {
		b.grant(p, p.queue[0])
		p.queue = p.queue[1:]
	}
}

// Shrink gives back all but n bytes.
func (l *Lease) Shrink(n int64) {
	if l == nil || n >= l.needed {
		return
	}
	l.budget.mu.Lock()
	defer l.budget.mu.Unlock()
	kept := min(n, l.held)
	l.budget.give(&l.budget.pools[l.class], l.held-kept)
	l.needed, l.held = n, kept
	if kept == 0 {
		l.class = Small
	}
}

// Resize makes the Lease hold n bytes that are allocated already, so it never waits
// for them. Where the class has no room, what the Lease holds may do.
func (l *Lease) Resize(class Class, n int64) error {
	if l == nil {
		return nil
	}
	covered := n <= l.needed
	l.Shrink(n)
	l.impatient = true
	defer func() { l.impatient = false }()
	if err := l.Grow(class, n-l.needed); !covered {
		return err
	}
	return nil
}

// Close gives everything back.
func (l *Lease) Close() { l.Shrink(0) }

// Turns limit how many requests do some work at once, where its memory cannot be known beforehand.
type Turns chan struct{}

// NewTurns returns n turns.
func NewTurns(n int) Turns {
	t := make(Turns, n)
	for range n {
		t <- struct{}{}
	}
	return t
}

// InTurn runs do once it has one of the turns. do must not call Grow.
func (l *Lease) InTurn(t Turns, do func() error) error {
	if l == nil {
		return do()
	}
	select {
	case <-t:
	default:
		l.budget.mu.Lock()
		err := l.wait(t)
		l.budget.mu.Unlock()
		if err != nil {
			return err
		}
	}
	defer func() { t <- struct{}{} }()
	return do()
}
