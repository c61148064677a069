package store

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"sync"

	"mstore/internal/chunk"
	"mstore/internal/net/hub"
	"mstore/internal/repo"
	"mstore/internal/scan"
	"mstore/internal/scan/container"
	"mstore/merkle"
)

// A hubFile is one file of an import. As much of its start as the store has is
// read from there, which may be all of it, and the rest from the hub.
type hubFile struct {
	*hub.File
	skipStore bool      // what the store had of it, or the hub sent, has proved wrong
	reused    bool      // the last reading began in the store
	gitHash   hash.Hash // of the last reading, if the hub gives no SHA-256
}

func (f *hubFile) input(finder *chunkFinder) scan.Input {
	start := sync.OnceValues(func() (scan.Input, error) {
		var chunks []merkle.Chunk
		var err error
		if !f.skipStore {
			chunks, err = finder.leadingChunks(f.File)
		}
		f.reused = len(chunks) > 0
		return finder.input(chunks), err
	})
	return scan.Input{
		Name: f.Path, Size: f.Size,
		OpenAt: func(ctx context.Context) (container.ReaderAtCloser, error) {
			in, err := start()
			if err != nil {
				return nil, err
			}
			stored, err := in.OpenAt(ctx)
			return storeThenHubReaderAt{stored, f.RandomReader(ctx)}, err
		},
		Open: func(ctx context.Context) (io.ReadCloser, error) {
			in, err := start()
			if err != nil {
				return nil, err
			}
			if _, ok := f.SHA256(); !ok {
				f.gitHash = hub.NewGitHash(f.Size)
			}
			stored, err := in.Open(ctx)
			return &storeThenHubReader{ctx: ctx, file: f, ReadCloser: stored, inStore: true}, err
		},
	}
}

// check compares the last reading, whose SHA-256 is given, with the hub's hash.
func (f *hubFile) check(sum merkle.ID) error {
	got := sum.String()
	if f.gitHash != nil {
		got = hex.EncodeToString(f.gitHash.Sum(nil))
	}
	if got == f.Hash {
		return nil
	}
	return f.downloadAfresh(hub.Mismatch(fmt.Errorf("its bytes hash to %s, and the hub lists %q", got, f.Hash)))
}

// downloadAfresh makes the next reading skip the store. If the last did not, err becomes retryable.
func (f *hubFile) downloadAfresh(err error) error {
	f.skipStore = true
	f.Forget()
	if f.reused {
		return retryableError{err}
	}
	return err
}

// storeThenHubReader goes on with the hub's bytes where the store's end, or are damaged.
type storeThenHubReader struct {
	io.ReadCloser
	ctx     context.Context
	file    *hubFile
	offset  int64
	inStore bool
}

func (s *storeThenHubReader) Read(p []byte) (n int, err error) {
	n, err = s.ReadCloser.Read(p)
	s.offset += int64(n)
	if s.file.gitHash != nil {
		s.file.gitHash.Write(p[:n])
	}
	if s.inStore && endsStoredBytes(err) {
		_ = s.Close()
		s.ReadCloser, s.inStore, err = s.file.Open(s.ctx, s.offset), false, nil
		if n == 0 {
			return s.Read(p)
		}
	}
	return n, err
}

// endsStoredBytes reports whether the store has no more sound bytes of a file.
func endsStoredBytes(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, ErrCorrupt) }

// storeThenHubReaderAt is storeThenHubReader for random access.
type storeThenHubReaderAt struct {
	container.ReaderAtCloser
	rest io.ReaderAt
}

func (s storeThenHubReaderAt) ReadAt(p []byte, offset int64) (int, error) {
	n, err := s.ReaderAtCloser.ReadAt(p, offset)
	if !endsStoredBytes(err) {
		return n, err
	}
	more, err := s.rest.ReadAt(p[n:], offset+int64(n))
	return n + more, err
}

// chunkFinder finds what a store has of a hub's files.
type chunkFinder struct {
	view     *repo.View
	journal  *hub.Journal
	versions []merkle.ID // searched by path, for files that the hub gives no SHA-256 of
}

// leadingChunks returns chunks that the store has, and that f is said to start with.
func (cf *chunkFinder) leadingChunks(f *hub.File) ([]merkle.Chunk, error) {
	chunks, err := cf.wholeFile(f)
	if err != nil && !errors.Is(err, ErrCorrupt) {
		return nil, err
	}
	if chunks == nil {
		chunks = cf.journal.Start(f)
	}
	for i, c := range chunks {
		if ok, err := cf.view.Holds(merkle.KindChunk, c.ID); !ok {
			return chunks[:i], err
		}
	}
	return chunks, nil
}

func (cf *chunkFinder) wholeFile(f *hub.File) ([]merkle.Chunk, error) {
	if sum, ok := f.SHA256(); ok {
		stored, ok, err := cf.view.FileWith(sum)
		if !ok || stored.Size != f.Size {
			return nil, err
		}
		chunks, _, err := cf.view.Span(stored, 0, f.Size)
		return chunks, err
	}
	for _, root := range cf.versions {
		stored, ok, err := cf.view.FileAt(root, f.Path)
		if err != nil {
			return nil, err
		} else if !ok || stored.Size != f.Size {
			continue
		}
		chunks, _, err := cf.view.Span(stored, 0, f.Size)
		if err != nil {
			return nil, err
		}
		// An edit often keeps the size, and such files are small: hash it now.
		var scratch chunk.Scratch
		git := hub.NewGitHash(f.Size)
		for _, c := range chunks {
			plain, err := cf.view.Read(&scratch, c.ID, scratch.Plain)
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
func (cf *chunkFinder) input(chunks []merkle.Chunk) scan.Input {
	var file merkle.File
	for _, c := range chunks {
		file.Layout, file.Size = append(file.Layout, merkle.Piece{Chunk: c}), file.Size+int64(c.Size)
	}
	return scan.InputsOf(cf.view, &merkle.Version{Files: []merkle.File{file}}, nil)[0]
}
