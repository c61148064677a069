package store

import (
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"mstore/internal/fault"
	"mstore/internal/source"
	"mstore/internal/work"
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
	tree, err := v.Tree()
	if err != nil {
		return err
	}
	var found *merkle.Tensor
	var choices []string
	ambiguous := false
	for _, set := range tree.Sets {
		bare, qualified := strings.CutPrefix(name, set.Name+":")
		for _, t := range set.Tensors {
			if t.Name == name || qualified && t.Name == bare {
				ambiguous = ambiguous || found != nil && found.ID != t.ID
				found, choices = t.Tensor, append(choices, set.Name+":"+t.Name)
			}
		}
	}
	switch {
	case found == nil:
		return fault.WithHint(fault.Errorf(ErrNotFound, "%s has no tensor %q", v.opened().Called, name), "`mstore show --tensors` lists them")
	case ambiguous:
		return fault.Errorf(ErrUsage, "%s has several tensors called %q; choose one of %q", v.opened().Called, name, choices)
	}
	return v.writeChunks(w, name, found.Chunks)
}

func (v *Version) writeChunks(w io.Writer, what string, chunks []merkle.Chunk) error {
	return work.Ordered(v.opened().Context, len(chunks), func(s *source.Scratch, i int, buf []byte) ([]byte, error) {
		c, err := v.opened().Source.Read(s, chunks[i].ID, buf)
		if err != nil {
			return nil, fmt.Errorf("%s: %q: %w", v.opened().Called, what, err)
		}
		return c.Data, nil
	}, func(_ int, data []byte) error {
		_, err := w.Write(data)
		return err
	})
}
