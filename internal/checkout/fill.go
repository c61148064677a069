package checkout

import (
	"fmt"

	"mstore/internal/lib/work"
	"mstore/internal/source"
	"mstore/merkle"
)

// Fill puts the given wanted chunks, reading them from src on every core.
func (t *Target) Fill(src source.Source, chunks []merkle.Chunk, progress work.Progress) error {
	var total int64
	for _, c := range chunks {
		total += int64(c.Size)
	}
	meter := progress.Start("writing", total)
	return source.ReadAll(t.ctx, src, chunks, func(id merkle.ID, data []byte, err error) error {
		if err != nil {
			return fmt.Errorf("%q: %w", t.fileOf(id), err)
		}
		defer meter.Add(int64(len(data)))
		return t.Put(id, data)
	})
}
