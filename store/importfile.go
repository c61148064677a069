package store

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"sync"

	"mstore/internal/net/hub"
	"mstore/internal/repo"
	"mstore/internal/scan"
	"mstore/internal/scan/container"
	"mstore/internal/source"
	"mstore/merkle"
)

// A hubFile is one file of an import. As much of its start as the store has is
// read from there, which may be all of it, and the rest from the hub.
type hubFile struct {
	*hub.File
	distrusted bool      // what the store had of it, or the hub sent, has proved wrong
	reused     bool      // the last reading began in the store
	git        hash.Hash // of the last reading, if the hub gives no SHA-256
}

func (f *hubFile) input(held *holdings) scan.Input {
	start := sync.OnceValues(func() (scan.Input, error) {
		var chunks []merkle.Chunk
		var err error
		if !f.distrusted {
			chunks, err = held.start(f.File)
		}
		f.reused = len(chunks) > 0
		return held.input(chunks), err
	})
	return scan.Input{
		Name: f.Path, Size: f.Size,
		OpenAt: func(ctx context.Context) (container.ReaderAtCloser, error) {
			in, err := start()
			if err != nil {
				return nil, err
			}
			stored, err := in.OpenAt(ctx)
			return splicedAt{stored, f.Probe(ctx)}, err
		},
		Open: func(ctx context.Context) (io.ReadCloser, error) {
			in, err := start()
			if err != nil {
				return nil, err
			}
			if _, ok := f.SHA256(); !ok {
				f.git = hub.NewGitHash(f.Size)
			}
			stored, err := in.Open(ctx)
			return &spliced{ctx: ctx, file: f, ReadCloser: stored, inStore: true}, err
		},
	}
}

// check compares the last reading, whose SHA-256 is given, with the hub's hash.
func (f *hubFile) check(sum merkle.ID) error {
	got := sum.String()
	if f.git != nil {
		got = hex.EncodeToString(f.git.Sum(nil))
	}
	if got == f.Hash {
		return nil
	}
	return f.distrust(hub.Mismatch(fmt.Errorf("its bytes hash to %s, and the hub lists %q", got, f.Hash)))
}

// distrust makes the next reading a fresh download. If the last was not, err becomes a doubt.
func (f *hubFile) distrust(err error) error {
	f.distrusted = true
	if f.Forget(); f.reused {
		return doubt{err}
	}
	return err
}

// spliced goes on with the hub's bytes where the store's end, or are damaged.
type spliced struct {
	io.ReadCloser
	ctx     context.Context
	file    *hubFile
	offset  int64
	inStore bool
}

func (s *spliced) Read(p []byte) (n int, err error) {
	n, err = s.ReadCloser.Read(p)
	if s.offset += int64(n); s.file.git != nil {
		s.file.git.Write(p[:n])
	}
	if s.inStore && runsOut(err) {
		_ = s.Close()
		s.ReadCloser, s.inStore, err = s.file.Open(s.ctx, s.offset), false, nil
		if n == 0 {
			return s.Read(p)
		}
	}
	return n, err
}

func runsOut(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, ErrCorrupt) }

// splicedAt is spliced for random access.
type splicedAt struct {
	container.ReaderAtCloser
	rest io.ReaderAt
}

func (s splicedAt) ReadAt(p []byte, offset int64) (int, error) {
	n, err := s.ReaderAtCloser.ReadAt(p, offset)
	if !runsOut(err) {
		return n, err
	}
	more, err := s.rest.ReadAt(p[n:], offset+int64(n))
	return n + more, err
}

// holdings finds what a store has of a hub's files.
type holdings struct {
	view     *repo.View
	journal  *hub.Journal
	versions []merkle.ID // searched by path, for files that the hub gives no SHA-256 of
}

// start returns chunks that the store has, and that f is said to start with.
func (h *holdings) start(f *hub.File) ([]merkle.Chunk, error) {
	chunks, err := h.whole(f)
	if err != nil && !errors.Is(err, ErrCorrupt) {
		return nil, err
	}
	if chunks == nil {
		chunks = h.journal.Start(f)
	}
	for i, c := range chunks {
		if ok, err := h.view.Holds(merkle.KindChunk, c.ID); !ok {
			return chunks[:i], err
		}
	}
	return chunks, nil
}

func (h *holdings) whole(f *hub.File) ([]merkle.Chunk, error) {
	if sum, ok := f.SHA256(); ok {
		stored, ok, err := h.view.FileWith(sum)
		if !ok || stored.Size != f.Size {
			return nil, err
		}
		chunks, _, err := h.view.Span(stored, 0, f.Size)
		return chunks, err
	}
	for _, root := range h.versions {
		stored, ok, err := h.view.FileAt(root, f.Path)
		if err != nil {
			return nil, err
		} else if !ok || stored.Size != f.Size {
			continue
		}
		chunks, _, err := h.view.Span(stored, 0, f.Size)
		if err != nil {
			return nil, err
		}
		// An edit often keeps the size, and such files are small: hash it now.
		var scratch source.Scratch
		git := hub.NewGitHash(f.Size)
		for _, c := range chunks {
			plain, err := h.view.Read(&scratch, c.ID, scratch.Plain)
			if err != nil {
				return nil, err
			}
			scratch.Plain = plain.Data
			git.Write(plain.Data)
		}
		if hex.EncodeToString(git.Sum(nil)) == f.Hash {
			return chunks, nil
		}
	}
	return nil, nil
}

// input returns the chunks, end to end.
func (h *holdings) input(chunks []merkle.Chunk) scan.Input {
	var file merkle.File
	for _, c := range chunks {
		file.Layout, file.Size = append(file.Layout, merkle.Piece{Chunk: c}), file.Size+int64(c.Size)
	}
	return scan.InputsOf(h.view, &merkle.Version{Files: []merkle.File{file}}, nil)[0]
}
