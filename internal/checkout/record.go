package checkout

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/userdir"
	"mstore/merkle"
)

// A folderRecord is what mstore remembers of a folder that it has written into. It
// lives in the user's cache, and losing it only makes mstore slower and more careful.
type folderRecord struct {
	Dir      string                  `json:"dir"`
	Files    map[string]recordedFile `json:"files"`
	Partials map[string]merkle.ID    `json:"partials"` // unfinished files, with the SHA-256 that each will have

	path string
	lock *flock.Flock
}

// A recordedFile is a version's file as mstore left it. Only hashing shows that it is still so.
type recordedFile struct {
	Size   int64     `json:"size"`
	SHA256 merkle.ID `json:"sha256"`
	Origin
	Adopted bool `json:"adopted,omitempty"` // it was there already, and mstore did not write it
}

// An Origin is the version that a file was taken from. Any part may be unknown.
type Origin struct {
	Model  string    `json:"model,omitempty"`
	Root   merkle.ID `json:"root,omitzero"`
	Remote merkle.ID `json:"remote,omitzero"` // the hash of its address, which may hold a password
	Store  string    `json:"store,omitempty"` // the folder of the store that it was checked out of
}

// openRecord reads the record of dir, an absolute path, and keeps this user's other
// mstore processes out of dir until the record is closed.
func openRecord(dir string) (*folderRecord, error) {
	lock := flock.New(recordPath(dir) + ".lock")
	_ = os.MkdirAll(filepath.Dir(lock.Path()), 0o700)
	locked, err := lock.TryLock()
	if err == nil && !locked { // with an error, the cache has no locks
		return nil, fault.WithHint(fmt.Errorf("another mstore is writing into %s", dir), "wait for it to finish")
	}
	r := readRecord(dir)
	r.lock = lock
	return r, nil
}

func recordPath(dir string) string { return userdir.RecordOf("folders", dir) }

// readRecord returns an empty record if there is no sound one.
func readRecord(dir string) *folderRecord {
	r := &folderRecord{path: recordPath(dir)}
	data, err := os.ReadFile(r.path)
	if err == nil {
		err = json.Unmarshal(data, r)
	}
	if err != nil || r.Files == nil || r.Partials == nil {
		r.Files, r.Partials = map[string]recordedFile{}, map[string]merkle.ID{}
	}
	r.Dir = dir
	return r
}

func (r *folderRecord) save() {
	if len(r.Files)+len(r.Partials) == 0 {
		_ = os.Remove(r.path)
		return
	}
	if data, err := json.Marshal(r); err == nil {
		userdir.SaveRecord(r.path, data)
	}
}

func (r *folderRecord) close() {
	r.save()
	_ = r.lock.Close()
}
