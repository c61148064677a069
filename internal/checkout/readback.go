package checkout

import (
	"sync"

	"mstore/internal/lib/tandem"
	"mstore/internal/lib/work"
	"mstore/merkle"
)

// readBack hashes what the partial files have at some positions. A chunk that is right at all of its own is done.
func (t *Target) readBack(positions []position, meter *work.Meter) error {
	var mu sync.Mutex
	right := map[merkle.ID]int{}
	m := tandem.Messages[struct{}]{Count: len(positions)}
	for _, at := range positions {
		m.Largest = max(m.Largest, at.chunk.Size)
	}
	m.Read = func(_ *struct{}, i int, buf []byte) ([]byte, error) { return t.read(positions[i], buf), nil }
	m.Hashed = func(_ *struct{}, i int, data []byte, sum merkle.ID) error {
		if sum != positions[i].chunk.ID {
			return nil
		}
		mu.Lock()
		defer mu.Unlock()
		right[sum]++
		if p := t.placements[sum]; right[sum] == len(p.positions) {
			p.done.Store(true)
			meter.Add(int64(len(data)))
		}
		return nil
	}
	return tandem.Each(t.ctx, m)
}

// read returns no bytes unless it can return them all. It takes buf over.
func (t *Target) read(at position, buf []byte) []byte {
	file, err := t.root.Open(at.partial)
	if err != nil {
		return buf[:0]
	}
	defer file.Close()
	buf = work.Sized(buf, at.chunk.Size)
	if _, err := file.ReadAt(buf, at.offset); err != nil {
		return buf[:0]
	}
	return buf
}
