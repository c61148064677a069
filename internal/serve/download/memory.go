package download

import (
	"context"
	"math/bits"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

// BufferBytes bounds all the buffers of one [Sender] together, whatever its clients do.
const BufferBytes = largeChunkBytes + smallChunkBytes + sendBytes + MaxReserved

// MaxReserved is what [Sender.Reserve] lends to all requests together.
const MaxReserved = 24 << 20

const (
	largeChunkBytes = 64 << 20
	smallChunkBytes = 8 << 20
	sendBytes       = 32 << 20

	sendBufferSize = 32 << 10
	// A body of up to this size does not queue behind the chunks of large files.
	smallBodySize = 1 << 20

	// While others wait for memory, a decoded chunk is kept for this long. Its
	// client loses nothing, since the rest of the chunk is decoded again when it is due.
	chunkTurn = 250 * time.Millisecond
	// While others wait for memory, a client may hold up a read or a write for this long. Then it is dropped.
	socketTurn = 2 * time.Second
)

// memory is split by use, so that no use can starve another.
type memory struct {
	largeChunks, smallChunks *quota // decoded chunks, until they have been sent
	sends                    *quota // the bytes that are being written to sockets
	reserved                 *quota // request bodies, and what is parsed from them
}

func newMemory(connections int) memory {
	sends := min(sendBytes, int64(max(1, connections/2))*sendBufferSize)
	return memory{newQuota(largeChunkBytes), newQuota(smallChunkBytes), newQuota(sends), newQuota(MaxReserved)}
}

// A quota lends a fixed number of bytes, in the order in which they are asked for.
type quota struct {
	free    *semaphore.Weighted
	waiting atomic.Int64
	spare   [bits.UintSize]sync.Pool // of *[]byte, by the logarithm of their size
}

func newQuota(size int64) *quota { return &quota{free: semaphore.NewWeighted(size)} }

// reserve waits for n bytes, which the caller allocates itself.
func (q *quota) reserve(ctx context.Context, n int64) error {
	if ctx.Err() == nil && q.free.TryAcquire(n) {
		return nil
	}
	q.waiting.Add(1)
	defer q.waiting.Add(-1)
	return q.free.Acquire(ctx, n)
}

func (q *quota) release(n int64) { q.free.Release(n) }

// sizeClass returns the logarithm of the size of the buffers that are used for n bytes.
func sizeClass(n int) int { return bits.Len(uint(max(n, 4<<10) - 1)) }

// Take waits for a buffer of at least n bytes.
func (q *quota) Take(ctx context.Context, n int) (*[]byte, error) {
	if err := q.reserve(ctx, 1<<sizeClass(n)); err != nil {
		return nil, err
	}
	return q.buffer(sizeClass(n)), nil
}

// TryTake is Take, but returns nil in place of waiting.
func (q *quota) TryTake(n int) *[]byte {
	if !q.free.TryAcquire(1 << sizeClass(n)) {
		return nil
	}
	return q.buffer(sizeClass(n))
}

func (q *quota) buffer(class int) *[]byte {
	if buf, ok := q.spare[class].Get().(*[]byte); ok {
		return buf
	}
	return new(make([]byte, 1<<class))
}

// GiveBack takes a buffer that Take or TryTake has lent.
func (q *quota) GiveBack(buf *[]byte) {
	size := len(*buf)
	q.spare[sizeClass(size)].Put(buf)
	q.release(int64(size))
}

// WhenNeeded implements [source.Lender].
func (q *quota) WhenNeeded(reclaim func()) (cancel func()) { return q.endTurnAfter(chunkTurn, reclaim) }

// endTurnAfter calls endTurn once a turn of the given length is over and somebody waits for
// the quota. While nobody does, the turn is renewed. Once cancel has returned, there is no call.
func (q *quota) endTurnAfter(turn time.Duration, endTurn func()) (cancel func()) {
	var mu sync.Mutex
	var timer *time.Timer // nil once cancelled
	mu.Lock()
	defer mu.Unlock()
	timer = time.AfterFunc(turn, func() {
		mu.Lock()
		defer mu.Unlock()
		switch {
		case timer == nil:
		case q.waiting.Load() > 0:
			endTurn()
		default:
			timer.Reset(turn)
		}
	})
	return func() {
		mu.Lock()
		defer mu.Unlock()
		timer.Stop()
		timer = nil
	}
}
