// Package checkout writes a version's files into a folder.
package checkout

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"mstore/internal/lib/fault"
	"mstore/internal/repo/backend"
	"mstore/internal/scan"
	"mstore/merkle"
)

// WriteOptions say how a version is written into a folder.
type WriteOptions struct {
	scan.Filter
	Executables []string
	Force       bool // replace and remove what cannot be brought back
	Atomic      bool // make the path a link, switched once to a complete sibling folder
	Keep        int  // with Atomic, how many siblings remain, the new one included; 0 means 2
	Resumable   bool // keep unfinished files for a rerun

	// Restorable, if set, says whether a file with this SHA-256 could be brought back.
	Restorable func(merkle.ID) (bool, error)
	// Known has the SHA-256 of files in the folder that were just hashed.
	Known map[string]merkle.ID
}

// A Target is a folder that is receiving a version. It never writes into an
// existing file, which a server may have mapped, but beside it, and renames.
type Target struct {
	ctx     context.Context
	opts    WriteOptions
	dir     string
	link    string // with Atomic, what will point to dir
	created bool
	root    *os.Root
	note    *note

	outputs  []*output
	removals []string
	wanted   []merkle.Chunk
	places   map[merkle.ID]*placement
	finished bool
}

type output struct {
	*merkle.File
	kept     bool // the folder has it already
	replaces bool
	partial  string
}

// A placement is everywhere that one chunk goes.
type placement struct {
	spots []spot
	done  atomic.Bool
}

type spot struct {
	*output
	offset int64
	size   int
}

// OpenTarget checks that v can be written into dir without loss, and prepares
// to. The caller puts every wanted chunk, then calls Finish, and always Close.
func OpenTarget(ctx context.Context, dir string, v *merkle.Version, opts WriteOptions) (*Target, error) {
	files, err := opts.Apply(v.Files)
	if err != nil {
		return nil, err
	}
	t := &Target{ctx: ctx, opts: opts, places: map[merkle.ID]*placement{}}
	if t.dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	if opts.Atomic {
		if err := checkSwitchable(t.dir); err != nil {
			return nil, err
		}
		t.link, t.dir, t.opts.Known = t.dir, sibling(t.dir, v.Root, opts.Filter), nil
	}
	if err = t.open(); err != nil {
		return nil, err
	}
	if err = t.plan(files); err == nil {
		err = t.begin()
	}
	if err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

func (t *Target) open() (err error) {
	_, err = os.Lstat(t.dir)
	t.created = err != nil
	if err := os.MkdirAll(t.dir, 0o777); err != nil {
		return fault.WithHint(err, "name a folder that you may write to")
	}
	// One folder has one note, by whatever links it is reached.
	resolved, err := filepath.EvalSymlinks(t.dir)
	if err != nil {
		return err
	}
	if t.note, err = openNote(resolved); err != nil {
		return err
	}
	if t.root, err = os.OpenRoot(t.dir); err != nil {
		t.note.close()
	}
	return err
}

// begin creates the partial files, taking over those of an interrupted run.
// They stand at the top of the folder, whose subfolders may not exist yet.
func (t *Target) begin() error {
	earlier := map[merkle.ID]string{}
	for name, sum := range t.note.Partials {
		if _, err := t.root.Lstat(name); errors.Is(err, fs.ErrNotExist) {
			delete(t.note.Partials, name) // a later run has taken it over
		} else {
			earlier[sum] = name
		}
	}
	for _, out := range t.outputs {
		if !out.kept {
			out.partial = scan.NewPartial()
			t.note.Partials[out.partial] = out.SHA256
		}
	}
	t.note.save()
	for _, out := range t.outputs {
		if out.kept {
			continue
		}
		resumed := scan.IsPartial(earlier[out.SHA256]) && t.root.Rename(earlier[out.SHA256], out.partial) == nil
		if err := t.createPartial(out, resumed); err != nil {
			return t.writeError(out, err)
		}
	}
	return nil
}

func (t *Target) createPartial(out *output, resumed bool) error {
	file, err := t.root.OpenFile(out.partial, os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	defer file.Close()
	var buf []byte
	for offset, c := range out.Chunks() {
		if resumed {
			buf = slices.Grow(buf[:0], c.Size)[:c.Size]
			if _, err := file.ReadAt(buf, offset); err == nil && merkle.Sum(buf) == c.ID {
				continue
			}
		}
		p := t.places[c.ID]
		if p == nil {
			p = &placement{}
			t.places[c.ID], t.wanted = p, append(t.wanted, c)
		}
		p.spots = append(p.spots, spot{out, offset, c.Size})
	}
	return context.Cause(t.ctx)
}

func (t *Target) writeError(out *output, err error) error {
	if pathErr := (*fs.PathError)(nil); errors.As(err, &pathErr) {
		err = pathErr.Err
	}
	return fmt.Errorf("write %s: %w", filepath.Join(t.dir, out.Path), err)
}

// Wanted returns the chunks that have not been put, each once, in the order of the files.
func (t *Target) Wanted() []merkle.Chunk {
	return slices.DeleteFunc(slices.Clone(t.wanted), func(c merkle.Chunk) bool { return !t.Wants(c.ID) })
}

// Wants reports whether the chunk is still to be put.
func (t *Target) Wants(id merkle.ID) bool {
	p := t.places[id]
	return p != nil && !p.done.Load()
}

// fileOf returns the path of a file that a wanted chunk is part of.
func (t *Target) fileOf(id merkle.ID) string { return t.places[id].spots[0].Path }

// Put writes a chunk, which the caller has checked against its ID, wherever it
// occurs. It is safe for concurrent use.
func (t *Target) Put(id merkle.ID, data []byte) error {
	if !t.Wants(id) {
		return nil
	}
	p := t.places[id]
	for _, s := range p.spots {
		if len(data) != s.size {
			return fault.Errorf(fault.ErrCorrupt, "%q: the tree gives chunk %s %d bytes, and it has %d", s.Path, id.Short(), s.size, len(data))
		}
		file, err := t.root.OpenFile(s.partial, os.O_WRONLY, 0)
		if err == nil {
			_, err = file.WriteAt(data, s.offset)
			err = errors.Join(err, file.Close())
		}
		if err != nil {
			return t.writeError(s.output, err)
		}
	}
	p.done.Store(true)
	return nil
}

// Finish moves the complete files into place, and returns their total size.
func (t *Target) Finish() (written int64, err error) {
	if left := t.Wanted(); len(left) > 0 {
		return 0, fault.Errorf(fault.ErrCorrupt, "%q still lacks chunk %s", t.fileOf(left[0].ID), left[0].ID.Short())
	}
	// A crash must not trade a good file for an empty one, so what replaces
	// something is synced before anything is removed.
	for _, out := range t.outputs {
		if !out.kept && (out.replaces || len(t.removals) > 0 || t.opts.Atomic) {
			if err := t.sync(out.partial); err != nil {
				return 0, t.writeError(out, err)
			}
		}
	}
	if err := t.removeOld(); err != nil {
		return 0, err
	}
	for _, out := range t.outputs {
		if err := t.place(out); err != nil {
			return 0, t.writeError(out, err)
		}
		if !out.kept {
			written += out.Size
		}
	}
	if t.finished = true; t.opts.Atomic {
		return written, t.switchLink()
	}
	return written, nil
}

func (t *Target) sync(name string) error {
	file, err := t.root.OpenFile(name, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

func (t *Target) removeOld() error {
	for _, name := range t.removals {
		if err := t.root.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("in %s: %w", t.dir, err)
		}
		delete(t.note.Files, name)
		// Folders go with their last file: Remove refuses any other.
		for dir := path.Dir(name); dir != "." && t.root.Remove(dir) == nil; {
			dir = path.Dir(dir)
		}
	}
	return nil
}

func (t *Target) place(out *output) error {
	name := out.partial
	if out.kept {
		name = out.Path
	}
	info, err := t.root.Stat(name)
	if err != nil {
		return err
	}
	mode := info.Mode().Perm() &^ 0o111
	if slices.Contains(t.opts.Executables, out.Path) {
		mode |= mode & 0o444 >> 2
	}
	if mode != info.Mode().Perm() {
		_ = t.root.Chmod(name, mode) // some file systems have no modes
	}
	if !out.kept {
		// Clocks tick coarsely. Dated a moment back, the file shows even an edit made at once.
		_ = t.root.Chtimes(name, time.Time{}, info.ModTime().Add(-20*time.Millisecond))
		if err := t.rename(out); err != nil {
			return err
		}
		if info, err = t.root.Stat(out.Path); err != nil {
			return err
		}
	}
	t.note.Files[out.Path] = stampOf(info, out.SHA256)
	return nil
}

func (t *Target) rename(out *output) error {
	if err := t.root.MkdirAll(path.Dir(out.Path), 0o777); err != nil {
		return err
	}
	if info, err := t.root.Lstat(out.Path); err == nil && info.IsDir() {
		if err := t.root.RemoveAll(out.Path); err != nil { // the plan has dealt with every file in it
			return err
		}
	}
	if err := t.root.Rename(out.partial, out.Path); err != nil || !t.opts.Atomic {
		return err
	}
	return backend.SyncDir(filepath.Join(t.dir, path.Dir(out.Path)))
}

// Close removes unfinished files, unless they are to be resumed.
func (t *Target) Close() {
	if t.finished || !t.opts.Resumable {
		for name := range t.note.Partials {
			if scan.IsPartial(name) {
				_ = t.root.Remove(name)
			}
		}
		clear(t.note.Partials)
	}
	t.note.close()
	_ = t.root.Close()
	if t.created && !t.finished {
		_ = os.Remove(t.dir) // only if it is empty
	}
}
