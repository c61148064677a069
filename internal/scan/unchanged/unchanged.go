// Package unchanged tells which files of a folder are as an earlier add read them, without reading them again.
//
// Like git's index, it goes by a file's identity, size and times. The time of the last change of status
// is among them: every write and rename sets it, and no program can set it back.
package unchanged

import (
	"context"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"time"

	"mstore/internal/lib/userdir"
	"mstore/internal/lib/work"
	"mstore/merkle"
)

// A status is what the disk says of a file. The zero value says nothing.
type status struct {
	Device   uint64 `json:"device"`
	Inode    uint64 `json:"inode"`
	Size     int64  `json:"size"`
	Modified int64  `json:"modified"` // nanoseconds
	Changed  int64  `json:"changed"`
}

// A record is what an add leaves in the user's cache. Losing it only makes the next add read everything.
type record struct {
	Root  merkle.ID         `json:"root"` // of a version that has the files
	Files map[string]status `json:"files"`
}

// A Folder is the files of one add, from before it reads them until it has stored them.
type Folder struct {
	recordPath string
	earlier    record
	paths      map[string]string // by name
	before     map[string]status // of the files that any later write will show in
	// Untrusted says that some file is on a disk whose times prove nothing.
	Untrusted bool
}

// Look notes the status of the files under top. paths says where each is, by its name.
// The caller reads them only after Look has returned.
func Look(ctx context.Context, top string, paths map[string]string) (*Folder, error) {
	top, err := filepath.Abs(top)
	if err != nil {
		return nil, err
	}
	f := &Folder{recordPath: userdir.RecordOf("added", top), paths: paths, before: map[string]status{}}
	data, _ := os.ReadFile(f.recordPath)
	f.earlier = parse(data)
	var wait time.Duration
	for name, path := range paths {
		now := statusOf(path)
		if now == (status{}) {
			f.Untrusted = true
			continue
		}
		f.before[name] = now
		if !f.Same(name) {
			wait = max(wait, now.tick())
		}
	}
	// A write in the same tick of the disk's clock as the last would leave the times as they are.
	// Waiting that out needs no agreement between this host's clock and a file server's.
	if _, err := work.Receive(ctx, time.After(wait)); err != nil {
		return nil, err
	}
	// Nor need the times show a write that is under way, or one through a mapping.
	maps.DeleteFunc(f.before, func(name string, _ status) bool { return !f.Same(name) && isOpenForWriting(paths[name]) })
	return f, nil
}

func parse(data []byte) (r record) {
	if json.Unmarshal(data, &r) != nil {
		return record{}
	}
	return r
}

// tick returns more than the step of the clock that gave the file its times.
func (s status) tick() time.Duration {
	if s.Changed%int64(time.Second) == 0 {
		return 2 * time.Second
	}
	return 25 * time.Millisecond
}

// Root returns the version that the earlier add made, or the zero ID.
func (f *Folder) Root() merkle.ID { return f.earlier.Root }

// Same reports whether a file still has the bytes that it has in Root.
func (f *Folder) Same(name string) bool {
	now, ok := f.before[name]
	return ok && now == f.earlier.Files[name]
}

// Remember records that the files are those of root.
func (f *Folder) Remember(root merkle.ID) {
	r := record{Root: root, Files: maps.Clone(f.before)}
	maps.DeleteFunc(r.Files, func(name string, before status) bool { return statusOf(f.paths[name]) != before })
	if data, err := json.Marshal(r); err == nil {
		userdir.SaveRecord(f.recordPath, data)
	}
}
