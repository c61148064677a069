package estimate

import (
	"io"

	"mstore/internal/lib/work"
	"mstore/internal/scan"
	"mstore/merkle"
)

// A stretch is bytes of a file that lie outside its tensors. They are cut by content, so their chunks have real IDs.
type stretch struct {
	scan.Input
	offset, size int64
	chunks       []*item
}

// A long stretch is cut only in windows. Their places follow from its size alone, so that two copies of a file give the same chunks.
const (
	windowSize  = 4 << 20
	windowEvery = 64 << 20
	minWindows  = 2
	// By so far into a window, its cuts are those of the whole stretch.
	settled = 1 << 20
)

// cutOthers finds the new chunks of the stretches.
func (a *addition) cutOthers(stretches []*stretch) error {
	err := work.Each(a.ctx, len(stretches), func(cutter *scan.Cutter, i int) error {
		defer a.meter.Add(stretches[i].size)
		return a.cut(cutter, stretches[i])
	})
	if err != nil {
		return err
	}
	seen := map[merkle.ID]bool{}
	for _, s := range stretches {
		for _, it := range s.chunks {
			held, err := a.to.Holds(merkle.KindChunk, it.ID)
			if err != nil {
				return err
			}
			if held {
				a.heldOthers = append(a.heldOthers, it)
			} else if !seen[it.ID] {
				seen[it.ID], a.others = true, append(a.others, it)
			}
		}
	}
	return nil
}

func (a *addition) cut(cutter *scan.Cutter, s *stretch) (err error) {
	if s.size <= minWindows*windowSize {
		s.chunks, err = a.cutWindow(cutter, s, 0, s.size)
		return err
	}
	windows, seen := max(minWindows, s.size/windowEvery), 0.0
	for i := range windows {
		step := s.size / windows
		start := i*step + (step-windowSize)/2
		chunks, err := a.cutWindow(cutter, s, start, windowSize)
		if err != nil {
			return err
		}
		skipped := 0
		for _, it := range chunks[:len(chunks)-1] { // the last was cut by the window's end
			if skipped < settled {
				skipped += it.Size
				continue
			}
			s.chunks, seen = append(s.chunks, it), seen+it.weight
		}
	}
	for _, it := range s.chunks {
		it.weight *= float64(s.size) / seen
	}
	return nil
}

func (a *addition) cutWindow(cutter *scan.Cutter, s *stretch, start, size int64) (chunks []*item, err error) {
	if size == 0 {
		return nil, nil
	}
	offset := s.offset + start
	err = cutter.Cut(io.NewSectionReader(s.Section(a.ctx, offset, size), 0, size), func(data []byte) error {
		c := merkle.Chunk{ID: merkle.Sum(data), Size: len(data)}
		chunks = append(chunks, &item{Chunk: c, data: s.Section(a.ctx, offset, int64(c.Size)), weight: float64(c.Size)})
		offset += int64(c.Size)
		return a.ctx.Err()
	})
	return chunks, err
}
