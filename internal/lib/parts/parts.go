// Package parts writes one stream as numbered files of a limited size, and reads it back checked.
package parts

import (
	"errors"
	"hash"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"mstore/internal/lib/fault"
	"mstore/merkle"
)

// A Part describes one file.
type Part struct {
	Name   string    `json:"name"`
	Size   int64     `json:"size"`
	SHA256 merkle.ID `json:"sha256"`
}

// A Writer never overwrites a file.
type Writer struct {
	Parts []Part

	dir   string
	name  func(i int) string
	limit int64
	file  *os.File
	hash  hash.Hash
}

// NewWriter writes files of at most limit bytes into dir. name names each, counting from 0.
func NewWriter(dir string, limit int64, name func(i int) string) *Writer {
	return &Writer{dir: dir, name: name, limit: limit, hash: merkle.NewHash()}
}

func (w *Writer) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		if w.file == nil {
			name := w.name(len(w.Parts))
			w.file, err = os.OpenFile(filepath.Join(w.dir, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
			if err != nil {
				return written, err
			}
			w.Parts = append(w.Parts, Part{Name: name})
		}
		part := &w.Parts[len(w.Parts)-1]
		var n int
		n, err = w.file.Write(p[written:][:min(int64(len(p)-written), w.limit-part.Size)])
		w.hash.Write(p[written:][:n])
		written, part.Size = written+n, part.Size+int64(n)
		if part.Size == w.limit {
			err = errors.Join(err, w.Close())
		}
	}
	return written, err
}

// Close makes the last part durable.
func (w *Writer) Close() error {
	if w.file == nil {
		return nil
	}
	err := errors.Join(w.file.Sync(), w.file.Close())
	w.Parts[len(w.Parts)-1].SHA256, w.file = merkle.ID(w.hash.Sum(nil)), nil
	w.hash.Reset()
	return err
}

// Discard removes all that has been written.
func (w *Writer) Discard() {
	if w.file != nil {
		_ = w.file.Close()
	}
	for _, part := range w.Parts {
		_ = os.Remove(filepath.Join(w.dir, part.Name))
	}
}

// A Reader joins parts. At the end of one that is not as described, it fails for good.
type Reader struct {
	dir  string
	rest []Part
	file *os.File
	hash hash.Hash
	err  error
}

// Open names every part in dir that is missing or has the wrong size, before any is read.
func Open(dir string, parts []Part) (*Reader, error) {
	var errs []error
	for _, part := range parts {
		path := filepath.Join(dir, part.Name)
		switch info, err := os.Stat(path); {
		case filepath.Base(part.Name) != part.Name:
			errs = append(errs, fault.Errorf(fault.ErrCorrupt, "%q is not the name of a part", part.Name))
		case errors.Is(err, fs.ErrNotExist):
			errs = append(errs, fault.Errorf(fault.ErrCorrupt, "part %s is missing", path))
		case err != nil:
			errs = append(errs, err)
		case info.Size() != part.Size || !info.Mode().IsRegular():
			errs = append(errs, fault.Errorf(fault.ErrCorrupt, "part %s has %d bytes instead of %d", path, info.Size(), part.Size))
		}
	}
	return &Reader{dir: dir, rest: parts, hash: merkle.NewHash()}, fault.WithHint(errors.Join(errs...), copyAgain)
}

const copyAgain = "copy it again from where it was made"

func (r *Reader) Read(p []byte) (n int, err error) {
	for n == 0 && r.err == nil && len(p) > 0 {
		n, r.err = r.read(p)
	}
	return n, r.err
}

func (r *Reader) read(p []byte) (n int, err error) {
	if len(r.rest) == 0 {
		return 0, io.EOF
	}
	path := filepath.Join(r.dir, r.rest[0].Name)
	if r.file == nil {
		if r.file, err = os.Open(path); err != nil {
			return 0, err
		}
	}
	n, err = r.file.Read(p)
	r.hash.Write(p[:n])
	if !errors.Is(err, io.EOF) {
		return n, err
	}
	if merkle.ID(r.hash.Sum(nil)) != r.rest[0].SHA256 {
		return n, fault.WithHint(fault.Errorf(fault.ErrCorrupt, "part %s is damaged: its SHA-256 is wrong", path), copyAgain)
	}
	r.rest = r.rest[1:]
	r.hash.Reset()
	return n, r.Close()
}

// Check reads on to the end, and returns the first fault in any part.
func (r *Reader) Check() error {
	_, err := io.Copy(io.Discard, r)
	return err
}

// Close lets go of the part that is being read.
func (r *Reader) Close() (err error) {
	if r.file != nil {
		err, r.file = r.file.Close(), nil
	}
	return err
}
