package checkout

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/userdir"
	"mstore/merkle"
)

// A note is what mstore remembers of a folder that it has written into. It lives
// in the user's cache, and losing it only makes mstore slower and more careful.
type note struct {
	Dir      string               `json:"dir"`
	Files    map[string]stamp     `json:"files"`
	Partials map[string]merkle.ID `json:"partials"` // unfinished files, with the SHA-256 that each will have

	path string
	lock *flock.Flock
}

// A stamp recognises a file as unchanged without reading it.
type stamp struct {
	Size     int64     `json:"size"`
	Modified int64     `json:"modified"` // Unix nanoseconds
	SHA256   merkle.ID `json:"sha256"`
}

func stampOf(info fs.FileInfo, sum merkle.ID) stamp {
	return stamp{info.Size(), info.ModTime().UnixNano(), sum}
}

// openNote reads the note on dir, an absolute path, and keeps this user's other
// mstore processes out of dir until the note is closed.
func openNote(dir string) (*note, error) {
	n := &note{path: userdir.Cache("folders", merkle.Sum([]byte(dir)).String()[:32]+".json")}
	n.lock = flock.New(n.path + ".lock")
	_ = os.MkdirAll(filepath.Dir(n.path), 0o700)
	if locked, err := n.lock.TryLock(); err == nil && !locked {
		return nil, fault.WithHint(fmt.Errorf("another mstore is writing into %s", dir), "wait for it to finish")
	}
	if data, err := os.ReadFile(n.path); err != nil || json.Unmarshal(data, n) != nil || n.Files == nil || n.Partials == nil {
		n.Files, n.Partials = map[string]stamp{}, map[string]merkle.ID{}
	}
	n.Dir = dir
	return n, nil
}

// save does its best: a user with no writable cache can still check out.
func (n *note) save() {
	if len(n.Files)+len(n.Partials) == 0 {
		_ = os.Remove(n.path)
	} else if data, err := json.Marshal(n); err == nil && os.WriteFile(n.path+".new", data, 0o600) == nil {
		_ = os.Rename(n.path+".new", n.path)
	}
}

func (n *note) close() {
	n.save()
	_ = n.lock.Close()
}
