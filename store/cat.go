package store

import (
	"fmt"
	"io"
	"path"
	"slices"

	"mstore/internal/lib/fault"
	"mstore/internal/source"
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
	file, err := source.Reader{Source: v.opened().Source}.Open(&tree.Files[i])
	if err != nil {
		return fmt.Errorf("%s: %q: %w", v.opened().Called, name, err)
	}
	return v.writeChunks(w, name, file.Chunks())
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
	o := v.opened()
	inOrder := source.Reader{Source: o.Source}.InOrder(o.Context, chunks)
	if remote, ok := o.Source.(source.Fetcher); ok {
		inOrder = fetchInOrder(o.Context, remote, chunks)
	}
	for data, err := range inOrder {
		if err != nil {
			return fmt.Errorf("%s: %q: %w", o.Called, what, err)
		}
		if _, err := w.Write(data); err != nil {
			return err
		}
	}
	return nil
}
