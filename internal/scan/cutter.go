package scan

import (
	"errors"
	"io"

	chunkers "github.com/PlakarKorp/go-cdc-chunkers"
)

// A Cutter cuts bytes outside tensors as Scan does. The zero value is ready.
type Cutter struct{ chunker *chunkers.Chunker }

// Cut calls emit with each chunk of r in turn. The bytes last until emit returns.
func (c *Cutter) Cut(r io.Reader, emit func([]byte) error) (err error) {
	if c.chunker == nil {
		c.chunker, err = newChunker()
		if err != nil {
			return err
		}
	}
	c.chunker.Reset(r)
	for {
		data, err := c.chunker.Next()
		if len(data) > 0 {
			if err := emit(data); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func newChunker() (*chunkers.Chunker, error) {
	return chunkers.NewChunker(cutAlgorithm, nil, &chunkers.ChunkerOpts{MinSize: cutMin, NormalSize: cutNormal, MaxSize: cutMax})
}
