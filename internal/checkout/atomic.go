package checkout

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"mstore/internal/lib/fault"
	"mstore/internal/repo/backend"
	"mstore/internal/scan"
	"mstore/merkle"
)

// sibling returns the folder that link points to while it shows root. Another
// choice of files gets another folder, so that none changes while it is in use.
func sibling(link string, root merkle.ID, f scan.Filter) string {
	if len(f.Include)+len(f.Exclude) > 0 {
		root = merkle.Sum(fmt.Appendf(nil, "%s%q%q", root, f.Include, f.Exclude))
	}
	return link + "@" + root.Short()
}

// checkSwitchable accepts a link, an empty folder or nothing.
func checkSwitchable(link string) error {
	info, err := os.Lstat(link)
	if err != nil || info.Mode()&fs.ModeSymlink != 0 {
		return nil
	}
	entries, err := os.ReadDir(link)
	if err == nil && len(entries) == 0 {
		return nil
	}
	err = fault.Errorf(fault.ErrConflict, "%s exists and is not a link, so it cannot be switched atomically", link)
	return fault.WithHint(err, "move it away, or leave out --atomic")
}

// newLink makes a link to the Target's folder beside it, and returns the link's path.
func (t *Target) newLink() (string, error) {
	link := filepath.Join(filepath.Dir(t.link), scan.NewPartial())
	err := os.Symlink(filepath.Base(t.dir), link)
	if err == nil || isAny(err, syscall.ENOSPC, syscall.EDQUOT) {
		return link, err
	}
	err = fmt.Errorf("cannot make a symbolic link in %s: %w", filepath.Dir(t.link), cause(err))
	if errors.Is(err, syscall.EIO) { // it may pass
		return "", err
	}
	hint := "--atomic and --follow need links: choose another disk, or do without them"
	if runtime.GOOS == "windows" {
		hint = "--atomic and --follow need links: turn on Developer Mode and use an NTFS disk, or do without them"
	}
	return "", fault.WithHint(fault.Errorf(fault.ErrConflict, "%w", err), hint)
}

func (t *Target) checkLinksWork() error {
	link, err := t.newLink()
	if err != nil {
		return err
	}
	return os.Remove(link)
}

func (t *Target) switchLink() error {
	temp, err := t.newLink()
	if err != nil {
		return err
	}
	defer os.Remove(temp)
	previous, _ := os.Readlink(t.link)
	_ = os.Chtimes(t.dir, time.Time{}, time.Now()) // siblings are kept by how recently they were shown
	for _, step := range []func() error{
		func() error { return backend.SyncDir(t.dir) },
		func() error { return checkSwitchable(t.link) }, // the user may have put something there meanwhile
		func() error { return replaceLink(temp, t.link) },
		func() error { return backend.SyncDir(filepath.Dir(t.link)) },
	} {
		if err := step(); err != nil {
			return err
		}
	}
	t.pruneSiblings(previous)
	return nil
}

// replaceLink renames temp over link, which is beside it: a link, an empty folder or nothing.
func replaceLink(temp, link string) error {
	info, err := os.Lstat(link)
	if err == nil && info.IsDir() {
		_ = os.Remove(link) // if it is not empty after all, the rename says so
	}
	if runtime.GOOS == "windows" {
		return replaceFolderLink(temp, link)
	}
	return os.Rename(temp, link)
}

// replaceFolderLink is for Windows, where os.Rename cannot replace a link to a
// folder. Root.Rename asks for POSIX semantics, which not every disk has.
func replaceFolderLink(temp, link string) error {
	parent, err := os.OpenRoot(filepath.Dir(link))
	if err != nil {
		return err
	}
	defer parent.Close()
	if parent.Rename(filepath.Base(temp), filepath.Base(link)) == nil {
		return nil
	}
	return replaceInTwoSteps(temp, link)
}

// replaceInTwoSteps leaves link absent for a moment, and puts it back on failure.
func replaceInTwoSteps(temp, link string) error {
	old := filepath.Join(filepath.Dir(link), scan.NewPartial())
	if err := os.Rename(link, old); err != nil {
		return err
	}
	if err := os.Rename(temp, link); err != nil {
		return errors.Join(err, os.Rename(old, link))
	}
	return os.Remove(old)
}

var siblingSuffix = regexp.MustCompile(`(?i)@[0-9a-f]{12}$`)

// olderSiblings returns the link's other folders, the most recently shown first.
func (t *Target) olderSiblings(previous string) (older []fs.FileInfo) {
	entries, _ := os.ReadDir(filepath.Dir(t.link))
	seen := map[string]bool{t.link: true, t.dir: true}
	for _, e := range entries {
		// The disk may list the link's own name in another spelling.
		dir := t.link + strings.ToLower(siblingSuffix.FindString(e.Name()))
		if seen[dir] {
			continue
		}
		seen[dir] = true
		info, err := os.Lstat(dir)
		if err == nil && info.IsDir() {
			older = append(older, info)
		}
	}
	slices.SortFunc(older, func(a, b fs.FileInfo) int {
		switch previous { // times may be too coarse to tell
		case a.Name():
			return -1
		case b.Name():
			return 1
		}
		return b.ModTime().Compare(a.ModTime())
	})
	return older
}

// pruneSiblings clears the folders of older versions, beyond the number to keep.
func (t *Target) pruneSiblings(previous string) {
	keep := t.opts.Keep
	if keep == 0 {
		keep = 2 // a server may still be loading the one before
	}
	older := t.olderSiblings(previous)
	for _, info := range older[min(keep-1, len(older)):] {
		dir := filepath.Join(filepath.Dir(t.link), info.Name())
		recorded, err := t.clearSibling(dir)
		if os.Remove(dir) == nil {
			continue
		}
		_ = os.Chtimes(dir, time.Time{}, info.ModTime()) // or it would pass for the latest
		if err != nil {
			t.addNote("could not clear %s: %v", dir, err)
		} else if recorded {
			t.addNote("%s stays, because it has files that were changed or added", dir)
		}
	}
}

// clearSibling removes the files that are as mstore left them, and reports whether it had left any.
func (t *Target) clearSibling(dir string) (recorded bool, err error) {
	// In an empty version no file is in the way, so Force only spares the question to the store.
	old, err := OpenTarget(t.ctx, dir, &merkle.Version{}, WriteOptions{Force: true})
	if err != nil {
		return false, err
	}
	defer old.Close()
	recorded = len(old.record.Files) > 0
	if err := old.removeLost(); err != nil {
		return recorded, err
	}
	clear(old.record.Files)
	return recorded, nil
}
