package scan

import (
	"context"
	"errors"
	"io"
)

// Section returns a part of the file for a few scattered reads. It opens the file for each
// of them, since a version may have more files than a process may hold open.
func (in Input) Section(ctx context.Context, offset, size int64) io.ReaderAt {
	return io.NewSectionReader(reopener{ctx, in}, offset, size)
}

type reopener struct {
	ctx context.Context
	Input
}

func (r reopener) ReadAt(p []byte, offset int64) (int, error) {
	file, err := r.OpenAt(r.ctx)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	n, err := file.ReadAt(p, offset)
	if n < len(p) && errors.Is(err, io.EOF) {
		return n, changed(r.Where)
	}
	return n, err
}
