package checkout

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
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
	if entries, err := os.ReadDir(link); err == nil && len(entries) == 0 {
		return nil
	}
	err = fault.Errorf(fault.ErrConflict, "%s exists and is not a link, so it cannot be switched atomically", link)
	return fault.WithHint(err, "move it away, or leave out --atomic")
}

func (t *Target) switchLink() error {
	parent := filepath.Dir(t.link)
	temp := filepath.Join(parent, scan.NewPartial())
	if err := os.Symlink(filepath.Base(t.dir), temp); err != nil {
		return err
	}
	defer os.Remove(temp)
	if info, err := os.Lstat(t.link); err == nil && info.IsDir() {
		_ = os.Remove(t.link) // it was empty; if it no longer is, Rename says so
	}
	_ = os.Chtimes(t.dir, time.Time{}, time.Now()) // siblings are kept by how recently they were shown
	for _, step := range []func() error{
		func() error { return backend.SyncDir(t.dir) },
		func() error { return os.Rename(temp, t.link) },
		func() error { return backend.SyncDir(parent) },
	} {
		if err := step(); err != nil {
			return err
		}
	}
	t.pruneSiblings()
	return nil
}

// pruneSiblings empties the folders of older versions of what mstore wrote
// there. Anything else in one stays, and so does a folder that cannot be cleared.
func (t *Target) pruneSiblings() {
	parent := filepath.Dir(t.link)
	pattern := regexp.MustCompile(`^` + regexp.QuoteMeta(filepath.Base(t.link)) + `@[0-9a-f]{12}$`)
	entries, _ := os.ReadDir(parent)
	var older []fs.FileInfo
	for _, e := range entries {
		if info, err := e.Info(); err == nil && e.IsDir() && pattern.MatchString(e.Name()) && e.Name() != filepath.Base(t.dir) {
			older = append(older, info)
		}
	}
	slices.SortFunc(older, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	keep := t.opts.Keep
	if keep == 0 {
		keep = 2 // a server may still be loading the one before
	}
	for _, info := range older[min(keep-1, len(older)):] {
		dir := filepath.Join(parent, info.Name())
		if old, err := OpenTarget(t.ctx, dir, &merkle.Version{}, WriteOptions{}); err == nil {
			_, _ = old.Finish()
			old.Close()
			_ = os.Remove(dir)
		}
	}
}
