package hub

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"time"

	"mstore/merkle"
)

// journalLife is how long a store keeps the chunks of an unfinished transfer from gc.
const journalLife = 7 * 24 * time.Hour

// A Journal notes which chunks a download was cut into, so that a later run can
// read them from the store. It is a hint, and is never synced: the reader checks
// that the store has the chunks, and that they add up to the hub's hash.
//
// Each line is a file's hash, an offset, a size and a chunk's ID.
type Journal struct {
	path   string
	chunks map[position]merkle.Chunk // from earlier runs

	mu   sync.Mutex
	file *os.File
	err  error
}

type position struct {
	hash   string
	offset int64
}

// OpenJournal reads the journal at path, if there is one. Its folder must be for
// journals alone: it deletes those there that have not been used for seven days.
func OpenJournal(path string) *Journal {
	j := &Journal{path: path}
	if file, err := os.Open(path); err == nil {
		defer file.Close()
		j.chunks = readJournal(file)
		_ = os.Chtimes(path, time.Time{}, time.Now()) // this run may note nothing new
	}
	removeAbandoned(filepath.Dir(path))
	return j
}

// removeAbandoned ignores failures, which cost only space.
func removeAbandoned(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		info, err := e.Info()
		if err == nil && time.Since(info.ModTime()) > journalLife {
			_ = os.Remove(filepath.Join(dir, e.Name()))
		}
	}
}

func readJournal(r io.Reader) map[position]merkle.Chunk {
	chunks := map[position]merkle.Chunk{}
	for lines := bufio.NewScanner(r); lines.Scan(); {
		var at position
		var c merkle.Chunk
		var id string
		_, err := fmt.Sscan(lines.Text(), &at.hash, &at.offset, &c.Size, &id)
		if err == nil && c.ID.UnmarshalText([]byte(id)) == nil && c.Size > 0 && c.Size <= merkle.MaxChunkSize {
			chunks[at] = c
		}
	}
	return chunks
}

// Start returns the chunks that earlier runs noted from the start of f, up to the first gap.
func (j *Journal) Start(f *File) (chunks []merkle.Chunk) {
	for offset := int64(0); ; {
		c, ok := j.chunks[position{f.Hash, offset}]
		offset += int64(c.Size)
		if !ok || offset > f.Size {
			return chunks
		}
		chunks = append(chunks, c)
	}
}

// Note records a chunk of f. It is safe for concurrent use.
func (j *Journal) Note(f *File, offset int64, c merkle.Chunk) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.err != nil || j.chunks[position{f.Hash, offset}] == c {
		return
	}
	if j.file == nil {
		_ = os.MkdirAll(filepath.Dir(j.path), 0o700) // opening says what is wrong
		j.file, j.err = os.OpenFile(j.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
		if j.err != nil {
			return
		}
	}
	// The line break comes first, to end any line that a crash cut short.
	_, j.err = fmt.Fprintf(j.file, "\n%s %d %d %s", f.Hash, offset, c.Size, c.ID)
}

// Close keeps the journal for the next run, or deletes it if there is no need for one.
// The error says why the next run may not resume.
func (j *Journal) Close(finished bool) error {
	if j.file != nil {
		_ = j.file.Close()
	}
	if finished {
		_ = os.Remove(j.path)
		return nil
	}
	return j.err
}
