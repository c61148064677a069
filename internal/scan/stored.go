package scan

import (
	"context"
	"io"
	"slices"

	"mstore/internal/chunk"
	"mstore/internal/scan/container"
	"mstore/internal/source"
	"mstore/merkle"
)

// InputsOf returns a version's files as Inputs that read its chunks from src.
// Only the order of the chunks is taken from the tree, so scanning them puts the
// rest of it to the test.
func InputsOf(src source.Source, v *merkle.Version, executables []string) []Input {
	reader := source.Reader{Source: src, Pool: chunk.NewPool()}
	inputs := make([]Input, len(v.Files))
	for i := range v.Files {
		f := &v.Files[i]
		inputs[i] = Input{
			Name: f.Path, Size: f.Size, Executable: slices.Contains(executables, f.Path),
			OpenAt: func(context.Context) (container.ReaderAtCloser, error) { return reader.Open(f) },
			Open: func(ctx context.Context) (io.ReadCloser, error) {
				file, err := reader.Open(f)
				if err != nil {
					return nil, err
				}
				return file.Stream(ctx), nil
			},
		}
	}
	return inputs
}
