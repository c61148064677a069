package source

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"sync"
	"testing"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/lib/fault"
	"mstore/merkle"
)

// A fileSource has one node, which lists its chunks. It calls beforeRead, if set, with each chunk that it is to decode.
type fileSource struct {
	*memorySource
	list       []merkle.Chunk
	content    []byte
	beforeRead func(merkle.ID) error
}

func newFileSource(n int) *fileSource {
	s := &fileSource{}
	s.memorySource, s.list = newMemorySource(n, nil)
	for _, c := range s.list {
		s.content = append(s.content, s.chunks[c.ID]...)
	}
	return s
}

func (s *fileSource) Node(merkle.ID) (*merkle.Node, error) {
	n := &merkle.Node{}
	for _, c := range s.list {
		n.Entries = append(n.Entries, merkle.Entry{Kind: merkle.KindChunk, ID: c.ID, Size: int64(c.Size)})
	}
	return n, nil
}

func (s *fileSource) Read(scratch *chunk.Scratch, id merkle.ID, buf []byte) (codec.Chunk, error) {
	if s.beforeRead != nil {
		if err := s.beforeRead(id); err != nil {
			return codec.Chunk{Data: buf}, err
		}
	}
	return s.memorySource.Read(scratch, id, buf)
}

func (s *fileSource) open(t *testing.T, c *Cache, offset, end int) *CachedRange {
	r := c.Range(t.Context(), s, merkle.ID{}, int64(offset), int64(end))
	t.Cleanup(func() { _ = r.Close() })
	return r
}

func poolOf(n int) chunk.Pool {
	pool := make(chunk.Pool, n)
	for range n {
		pool <- new(chunk.Scratch)
	}
	return pool
}

func TestRangesComeRightThroughACacheOfAnySize(t *testing.T) {
	src := newFileSource(2*spanBatch + 5)
	for _, limit := range []int{0, 400_000, 1 << 30} {
		c := NewCache(limit, poolOf(3))
		var readers sync.WaitGroup
		for seed := range uint64(8) {
			readers.Go(func() {
				random := rand.New(rand.NewPCG(seed, 1))
				for range 5 {
					offset := random.IntN(len(src.content) / 2)
					end := offset + random.IntN(len(src.content)-offset)
					var got bytes.Buffer
					_, err := io.CopyBuffer(struct{ io.Writer }{&got}, src.open(t, c, offset, end), make([]byte, 4000+random.IntN(30_000)))
					if err != nil || !bytes.Equal(got.Bytes(), src.content[offset:end]) {
						t.Errorf("bytes %d to %d within %d: %d came, and %v", offset, end, limit, got.Len(), err)
					}
				}
			})
		}
		readers.Wait()
		c.mu.Lock()
		if c.bytes > limit && c.finished.Len()+c.unfinished.Len() > 1 {
			t.Errorf("the cache holds %d bytes, want at most %d", c.bytes, limit)
		}
		c.mu.Unlock()
	}
}

func TestSmallRangesDecodeEachChunkOnce(t *testing.T) {
	src := newFileSource(40)
	c := NewCache(1<<30, poolOf(2))
	var readers sync.WaitGroup
	for range 4 {
		readers.Go(func() {
			for at := 0; at < len(src.content); at += 1000 {
				if _, err := io.ReadAll(src.open(t, c, at, min(at+1000, len(src.content)))); err != nil {
					t.Error(err)
				}
			}
		})
	}
	readers.Wait()
	if got := src.careful.Load(); got != 40 {
		t.Errorf("%d decodings of 40 chunks", got)
	}
}

func TestAChunkThatIsBeingReadOutlastsFinishedOnes(t *testing.T) {
	src := newFileSource(40)
	c, buf := NewCache(200_000, poolOf(1)), make([]byte, 1<<20)
	read := func(wanted merkle.Chunk, n int) {
		if _, err := c.Read(t.Context(), src, wanted, buf[:n], 0); err != nil {
			t.Fatal(err)
		}
	}
	read(src.list[0], 1)
	first := c.chunks[src.list[0]]
	first.used = first.used.Add(3600 * headStart) // however slow the machine is
	for _, wanted := range src.list[1:] {
		read(wanted, len(buf))
	}
	if c.chunks[src.list[0]] == nil || c.chunks[src.list[1]] != nil {
		t.Error("the wrong chunk was evicted")
	}
	first.used = first.used.Add(-7200 * headStart)
	for _, wanted := range src.list[1:] {
		read(wanted, len(buf))
	}
	if c.chunks[src.list[0]] != nil {
		t.Error("a chunk that was abandoned stays for ever")
	}
}

func TestSlowReadersLeaveADecoderFree(t *testing.T) {
	src := newFileSource(12)
	c, buf := NewCache(0, poolOf(2)), make([]byte, 1)
	var slow []*CachedRange
	at := 0
	for _, wanted := range src.list[:10] {
		slow, at = append(slow, src.open(t, c, at, at+wanted.Size)), at+wanted.Size
		if _, err := slow[len(slow)-1].Read(buf); err != nil {
			t.Fatal(err)
		}
	}
	// All but the last have lost their chunk, and decoding it again does not end.
	began, release := make(chan bool, len(slow)), make(chan bool)
	src.beforeRead = func(id merkle.ID) error {
		if id != src.list[10].ID && id != src.list[11].ID {
			select {
			case began <- true:
			case <-release: // they may then lose their chunks any number of times
			}
			<-release
		}
		return nil
	}
	var readers sync.WaitGroup
	for _, r := range slow {
		readers.Go(func() { _, _ = io.ReadAll(r) })
	}
	<-began
	if got, err := io.ReadAll(src.open(t, c, at, at+src.list[10].Size)); err != nil || !bytes.Equal(got, src.chunks[src.list[10].ID]) {
		t.Errorf("%d bytes, and %v", len(got), err)
	}
	if len(began) > 0 {
		t.Error("slow readers took both decoders")
	}
	close(release)
	readers.Wait()
}

func TestACachedRangeFailsInItsPlace(t *testing.T) {
	src := newFileSource(20)
	c, before := NewCache(1<<30, poolOf(2)), 0
	for _, wanted := range src.list[:12] {
		before += wanted.Size
	}
	src.beforeRead = func(id merkle.ID) error { return map[merkle.ID]error{src.list[12].ID: fault.ErrCorrupt}[id] }
	r := src.open(t, c, 0, len(src.content))
	if got, err := io.ReadAll(r); !errors.Is(err, fault.ErrCorrupt) || !bytes.Equal(got, src.content[:before]) {
		t.Errorf("%d bytes, want %d, and then %v", len(got), before, err)
	}
	_ = r.Close()
	if _, err := r.Read(make([]byte, 1)); !errors.Is(err, context.Canceled) {
		t.Errorf("after Close: %v", err)
	}
	// A failure is not remembered, and a tree that is too short is one.
	src.beforeRead = nil
	if got, err := io.ReadAll(src.open(t, c, 0, len(src.content)+1)); !errors.Is(err, fault.ErrCorrupt) || !bytes.Equal(got, src.content) {
		t.Errorf("%d bytes, want %d, and then %v", len(got), len(src.content), err)
	}
}
