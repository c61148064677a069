package userdir

import (
	"os"
	"path/filepath"

	"mstore/merkle"
)

// RecordOf returns the path in the cache for one kind of record about a folder, whose path is absolute.
func RecordOf(kind, folder string) string {
	return Cache(kind, merkle.Sum([]byte(folder)).String()[:32]+".json")
}

// SaveRecord replaces a record as a whole, so that two writers cannot mix theirs.
// It does its best, since nothing may fail for want of a writable cache.
func SaveRecord(path string, data []byte) {
	if os.MkdirAll(filepath.Dir(path), 0o700) != nil {
		return
	}
	temp, err := os.CreateTemp(filepath.Dir(path), "new-")
	if err != nil {
		return
	}
	defer os.Remove(temp.Name())
	_, err = temp.Write(data)
	if temp.Close() == nil && err == nil {
		_ = os.Rename(temp.Name(), path)
	}
}
