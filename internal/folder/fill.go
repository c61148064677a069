package folder

import (
	"fmt"

	"mstore/internal/source"
	"mstore/internal/work"
	"mstore/merkle"
)

// Fill puts the given wanted chunks, reading them from src on every core.
func (t *Target) Fill(src source.Source, chunks []merkle.Chunk, progress work.Progress) error {
	var total int64
	for _, c := range chunks {
		total += int64(c.Size)
	}
	meter := progress.Start("writing", total)
	return work.Each(t.ctx, len(chunks), func(s *source.Scratch, i int) error {
		id := chunks[i].ID
		c, err := src.Read(s, id, s.Plain)
		if s.Plain = c.Data; err != nil {
			return fmt.Errorf("%q: %w", t.fileOf(id), err)
		}
		defer meter.Add(int64(len(c.Data)))
		return t.Put(id, c.Data)
	})
}
