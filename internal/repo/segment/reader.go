package segment

import (
	"context"
	"os"
	"slices"
	"sort"

	"mstore/internal/lib/cache"
	"mstore/internal/repo/backend"
)

// pieceCacheBytes spares reading a piece again for each part of it.
const pieceCacheBytes = 16 << 20

// A Reader is a backend that answers from a set's excerpts what it can. It does so for files that have gone too.
type Reader struct {
	backend.Backend
	set    *Set
	pieces *cache.Cache[*span, []byte]
}

// Over returns the Reader that asks b for the rest.
func (s *Set) Over(b backend.Backend) *Reader {
	return &Reader{b, s, cache.New[*span, []byte](pieceCacheBytes)}
}

// ReadAt implements [backend.Backend].
func (r *Reader) ReadAt(ctx context.Context, name string, p []byte, offset int64) error {
	if data, ok := r.excerpt(name, offset, int64(len(p))); ok {
		copy(p, data)
		return nil
	}
	return r.Backend.ReadAt(ctx, name, p, offset)
}

// ReadAll implements [backend.Backend].
func (r *Reader) ReadAll(ctx context.Context, name string) ([]byte, error) {
	if found, ok := r.set.files[name]; ok {
		if data, ok := r.excerpt(name, 0, found.size); ok {
			return slices.Clone(data), nil
		}
	}
	return r.Backend.ReadAll(ctx, name)
}

// Tail returns how many of a file's last bytes the Reader has.
func (r *Reader) Tail(name string) int64 {
	found, ok := r.set.files[name]
	if !ok || len(found.pieces) == 0 {
		return 0
	}
	last := found.pieces[len(found.pieces)-1]
	if last.offset+int64(last.length) != found.size {
		return 0
	}
	return int64(last.length)
}

// excerpt returns a range of a file, if one sound piece has all of it.
func (r *Reader) excerpt(name string, offset, length int64) ([]byte, bool) {
	found, ok := r.set.files[name]
	if !ok {
		return nil, false
	}
	i := sort.Search(len(found.pieces), func(i int) bool { return found.pieces[i].offset > offset }) - 1
	if i < 0 || offset+length > found.pieces[i].offset+int64(found.pieces[i].length) {
		return nil, false
	}
	s := &found.pieces[i]
	data, ok := r.pieces.Get(s)
	if !ok {
		data, ok = found.in.read(s)
		if !ok {
			return nil, false
		}
		r.pieces.Add(s, data, len(data)+64)
	}
	return data[offset-s.offset:][:length], true
}

// read returns a piece from the local copy. A damaged copy is removed, so that the next Load fetches it again.
func (s *segment) read(piece *span) ([]byte, bool) {
	f, err := os.Open(s.local)
	if err != nil {
		return nil, false
	}
	data := make([]byte, piece.length)
	err = readAt(f, data, int64(piece.at))
	_ = f.Close() // nothing was written
	if err != nil || checksum(data) != piece.crc {
		_ = os.Remove(s.local)
		return nil, false
	}
	return data, true
}
