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

// MarkDir has an empty file for each place that has been found damaged. Writers
// do without those, so good bytes that come again are stored again.
const MarkDir = "damaged"

// MarkPath returns the name of a place's mark.
func MarkPath(p pack.Place) string { return fmt.Sprintf("%s/%s.%d", MarkDir, p.Pack, p.Offset) }

// Mark notes damage in the store. A reader ignores the error: it may have no right to write.
func (r *Repo) Mark(ctx context.Context, p pack.Place) error {
	if r.unmarked {
		return nil
	}
	if err := r.CheckFormat(ctx); err != nil {
		return err
	}
	err := backend.Put(ctx, r.backend, MarkPath(p), nil)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	r.marked.Store(p, true)
	return err
}

// Marks returns the places that are known to be damaged.
func (r *Repo) Marks(ctx context.Context) (map[pack.Place]bool, error) {
	infos, err := r.backend.List(ctx, MarkDir)
	marks := map[pack.Place]bool{}
	for _, info := range infos {
		text, number, _ := strings.Cut(info.Name, ".")
		name, ok := pack.ParseName(strings.ToLower(text))
		offset, err := strconv.ParseInt(number, 10, 64)
		if ok && err == nil {
			marks[pack.Place{Pack: name, Offset: offset}] = true
		}
	}
	return marks, err
}
