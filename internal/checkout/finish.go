package checkout

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"

	"mstore/internal/lib/fault"
	"mstore/internal/repo/backend"
)

// Finish moves the complete files into place, and returns their total size.
func (t *Target) Finish() (written int64, err error) {
	if left := t.Wanted(); len(left) > 0 {
		return 0, fault.Errorf(fault.ErrCorrupt, "%q still lacks chunk %s", t.fileOf(left[0].ID), left[0].ID.Short())
	}
	// A crash must not trade a good file for an empty one, so the new files are
	// synced before any is lost. The folder is looked at again after that, as syncing is slow.
	for _, step := range []func() error{t.syncPartials, t.planAgain, t.removeLost, t.placeAll} {
		if err := step(); err != nil {
			return 0, err
		}
	}
	t.finished = true
	if t.opts.Force {
		t.noteForced()
	}
	for _, out := range t.outputs {
		if t.plan.kept[out.Path] == nil {
			written += out.Size
		}
	}
	if t.opts.Atomic {
		return written, t.switchLink()
	}
	return written, nil
}

func (t *Target) mustSync() bool { return len(t.plan.losses) > 0 || t.opts.Atomic }

func (t *Target) syncPartials() error {
	if !t.mustSync() {
		return nil
	}
	for _, out := range t.outputs {
		if out.partial == "" {
			continue
		}
		file, err := t.root.OpenFile(out.partial, os.O_WRONLY, 0)
		if err == nil {
			err = errors.Join(file.Sync(), file.Close())
		}
		if err != nil {
			return t.writeError(out, err)
		}
	}
	return nil
}

// checkAsPlanned is the last look at a path before it is lost. planned is nil if nothing was there.
func (t *Target) checkAsPlanned(name string, planned fs.FileInfo) error {
	now, err := t.root.Lstat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return fmt.Errorf("in %s: %w", t.dir, err)
	case !looksUnchanged(planned, now):
		return t.changedMeanwhile(name)
	}
	return nil
}

func (t *Target) removeLost() error {
	for _, l := range t.plan.losses {
		if l.replaced {
			continue
		}
		if err := t.checkAsPlanned(l.name, l.info); err != nil {
			return err
		}
		if err := t.root.Remove(l.name); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("in %s: %w", t.dir, err)
		}
		// Folders go with their last file. Remove refuses any other, but would take a link.
		for dir := path.Dir(l.name); dir != "." && t.isFolder(dir); dir = path.Dir(dir) {
			if t.root.Remove(dir) != nil {
				break
			}
		}
	}
	return nil
}

func (t *Target) isFolder(name string) bool {
	info, err := t.root.Lstat(name)
	return err == nil && info.IsDir()
}

// placeAll puts the outputs in place, and brings the folder's record up to date.
func (t *Target) placeAll() error {
	replaced, gone := map[string]fs.FileInfo{}, map[nameKey]bool{}
	for _, l := range t.plan.losses {
		if l.replaced {
			replaced[l.name] = l.info
		} else {
			gone[t.names.key(l.name)] = true
		}
	}
	for _, name := range t.plan.stale {
		gone[t.names.key(name)] = true
	}
	maps.DeleteFunc(t.record.Files, func(name string, _ recordedFile) bool { return gone[t.names.key(name)] })
	for _, out := range t.outputs {
		entry := recordedFile{Size: out.Size, SHA256: out.SHA256, Origin: t.origin}
		if kept := t.plan.kept[out.Path]; kept != nil {
			entry.Adopted = kept.recorded.Adopted || !kept.asRecorded()
			t.setMode(out.Path, out)
		} else if err := t.place(out, replaced[out.Path]); err != nil {
			return err
		}
		t.record.Files[out.Path] = entry
	}
	maps.DeleteFunc(t.record.Files, func(name string, _ recordedFile) bool {
		spelling, ours := t.spellings[t.names.key(name)]
		return ours && spelling != name
	})
	if err := t.names.respell(t.spellings); err != nil {
		return fmt.Errorf("in %s: %w", t.dir, err)
	}
	return nil
}

// place renames a partial file over the file that the plan saw there, if any.
func (t *Target) place(out *output, planned fs.FileInfo) error {
	t.setMode(out.partial, out)
	if err := t.root.MkdirAll(path.Dir(out.Path), 0o777); err != nil {
		return t.writeError(out, err)
	}
	if t.isFolder(out.Path) {
		if err := t.removeEmptyFolders(out.Path); err != nil {
			return t.writeError(out, err)
		}
	}
	if err := t.checkAsPlanned(out.Path, planned); err != nil {
		return err
	}
	err := t.root.Rename(out.partial, out.Path)
	if err == nil && t.opts.Atomic {
		err = backend.SyncDir(filepath.Join(t.dir, path.Dir(out.Path)))
	}
	if err != nil {
		return t.writeError(out, err)
	}
	return nil
}

// removeEmptyFolders removes a tree of folders, and fails if there is a file in it.
func (t *Target) removeEmptyFolders(dir string) error {
	entries, err := fs.ReadDir(t.root.FS(), dir)
	if err != nil {
		return err
	}
	for _, e := range entries {
		if !e.IsDir() {
			continue
		}
		if err := t.removeEmptyFolders(path.Join(dir, e.Name())); err != nil {
			return err
		}
	}
	return t.root.Remove(dir)
}

// setMode does its best, since some disks have no modes.
func (t *Target) setMode(name string, out *output) {
	info, err := t.root.Stat(name)
	if err != nil {
		return
	}
	mode := info.Mode().Perm() &^ 0o111
	if slices.Contains(t.opts.Executables, out.Path) {
		mode |= mode & 0o444 >> 2
	}
	if mode != info.Mode().Perm() {
		_ = t.root.Chmod(name, mode)
	}
}
