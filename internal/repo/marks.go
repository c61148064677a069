package repo

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"strings"

	"mstore/internal/repo/backend"
	"mstore/internal/repo/pack"
)

// markDir has an empty file for each place that has been found damaged. Writers
// do without those, so good bytes that come again are stored again.
const markDir = "damaged"

func (p place) markPath() string { return fmt.Sprintf("%s/%s.%d", markDir, p.pack, p.offset) }

// mark notes damage in the store. A reader ignores the error: it may have no right to write.
func (r *Repo) mark(ctx context.Context, p place) error {
	if r.unmarked {
		return nil
	}
	if err := backend.Put(ctx, r.backend, p.markPath(), nil); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func (r *Repo) marks(ctx context.Context) (map[place]bool, error) {
	names, err := listFiles(ctx, r.backend, markDir)
	marks := map[place]bool{}
	for _, file := range names {
		text, number, _ := strings.Cut(file, ".")
		name, ok := pack.ParseName(text)
		if offset, err := strconv.ParseInt(number, 10, 64); ok && err == nil {
			marks[place{name, offset}] = true
		}
	}
	return marks, err
}
