package download

import (
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"mstore/internal/chunk"
	"mstore/internal/lib/budget"
)

// BufferBytes bounds all the buffers of one [Sender] together, whatever its clients do.
// Each response also has one send buffer, which its connection's allowance covers.
const BufferBytes = largeChunkBytes + smallChunkBytes + smallDecoders*smallDecoderBytes + lookUpBytes + MaxReserved

// MaxReserved is what [Sender.Reserve] lends to all requests together.
const MaxReserved = 24 << 20

const (
	largeChunkBytes = 76 << 20
	lookUpBytes     = 4 << 20

	// Files of up to this size have a cache and decoders of their own, so they never wait for large ones.
	smallFileSize     = 1 << 20
	smallChunkBytes   = 8 << 20
	smallDecoders     = 4
	smallDecoderBytes = 4 * smallFileSize

	sendBufferSize = budget.Allowance

	// While others need what a request holds, its client may hold it up for this long. Then it is dropped.
	socketTurn = 2 * time.Second
)

func newSmallPool() chunk.Pool {
	pool := make(chunk.Pool, smallDecoders)
	for range smallDecoders {
		pool <- new(chunk.Scratch)
	}
	return pool
}

// reserved lends [MaxReserved] bytes, in the order in which they are asked for.
type reserved struct {
	free    *semaphore.Weighted
	waiting atomic.Int64
}

// Reserve waits for n bytes, of at most [MaxReserved], in which the caller reads or parses something.
// If others wait for them, a request that has held them for two seconds is dropped.
func (s *Sender) Reserve(w http.ResponseWriter, r *http.Request, n int64) (release func(), err error) {
	if !s.reserved.free.TryAcquire(n) {
		s.reserved.waiting.Add(1)
		defer s.reserved.waiting.Add(-1)
		if err := s.reserved.free.Acquire(r.Context(), n); err != nil {
			return nil, err
		}
	}
	cancel := s.reserved.whenNeeded(func() { dropClient(w) })
	return func() {
		cancel()
		s.reserved.free.Release(n)
	}, nil
}

// whenNeeded calls endTurn once a turn is over and somebody waits. While nobody
// does, the turn is renewed. Once cancel has returned, there is no call.
func (q *reserved) whenNeeded(endTurn func()) (cancel func()) {
	var mu sync.Mutex
	var timer *time.Timer // nil once cancelled
	mu.Lock()
	defer mu.Unlock()
	timer = time.AfterFunc(socketTurn, func() {
		mu.Lock()
		defer mu.Unlock()
		switch {
		case timer == nil:
		case q.waiting.Load() > 0:
			endTurn()
		default:
			timer.Reset(socketTurn)
		}
	})
	return func() {
		mu.Lock()
		defer mu.Unlock()
		timer.Stop()
		timer = nil
	}
}
