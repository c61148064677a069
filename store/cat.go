package store

import (
	"fmt"
	"io"
	"path"
	"slices"

	"mstore/internal/chunk"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/merkle"
)

// WriteFile writes one of the version's files to w. Every chunk is checked before it is written.
func (v *Version) WriteFile(w io.Writer, name string) error {
	tree, err := v.Tree()
	if err != nil {
		return err
	}
	i := slices.IndexFunc(tree.Files, func(f merkle.File) bool { return f.Path == path.Clean(name) })
	if i < 0 {
		return fault.WithHint(fault.Errorf(ErrNotFound, "%s has no file %q", v.opened().Called, name), "`mstore show` lists the files")
	}
	var chunks []merkle.Chunk
	for _, c := range tree.Files[i].Chunks() {
		chunks = append(chunks, c)
	}
	return v.writeChunks(w, name, chunks)
}

// WriteTensor writes the bytes of a tensor to w, checked likewise. Where several
// weight sets have different tensors of one name, it must be given as "set:name".
func (v *Version) WriteTensor(w io.Writer, name string) error {
	_, t, err := v.findTensor(name, nil)
	if err != nil {
		return err
	}
	return v.writeChunks(w, name, t.Chunks)
}

// WriteChunk is [Version.WriteTensor] for one chunk of the tensor.
func (v *Version) WriteChunk(w io.Writer, name string, chunk int) error {
	_, t, err := v.findTensor(name, &chunk)
	if err != nil {
		return err
	}
	return v.writeChunks(w, name, t.Chunks[chunk:chunk+1])
}

func (v *Version) writeChunks(w io.Writer, what string, chunks []merkle.Chunk) error {
	return work.Ordered(v.opened().Context, len(chunks), func(s *chunk.Scratch, i int, buf []byte) ([]byte, error) {
		c, err := v.opened().Source.Read(s, chunks[i].ID, buf[:0])
		if err != nil {
			return nil, fmt.Errorf("%s: %q: %w", v.opened().Called, what, err)
		}
		return c.Data, nil
	}, func(_ int, data []byte) error {
		_, err := w.Write(data)
		return err
	})
}
