package mount

import (
	"path"
	"strings"
	"sync"

	"mstore/internal/lib/fault"
	"mstore/internal/repo"
	"mstore/internal/repo/catalog"
)

// This file has the files and folders of a version. It reads only the nodes that lead to them.

// A version is one of a model's, as the log had it when its folder was looked up.
type version struct {
	catalog.Version
	model string

	mu          sync.Mutex
	executables map[string]bool // nil until the folder is entered
}

func (v *version) String() string { return catalog.Ref{Name: v.model, Root: v.Root.Short()}.String() }

func versionFolder(model, name string, v catalog.Version) entry {
	return entry{at: model + "/" + name, version: &version{Version: v, model: model}, mode: folderMode}
}

// enter reads the version's record, and readies the index for its tree.
func (t *tree) enter(v *version) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.executables != nil {
		return nil
	}
	found, err := t.repo.Resolve(t.ctx, catalog.Ref{Name: v.model, Root: v.Root.String()})
	if err != nil {
		return err
	}
	v.executables = map[string]bool{}
	for _, path := range found.Executables {
		v.executables[path] = true
	}
	return nil
}

// child returns a folder inside a version or, if file is not nil, a file.
func (e entry) child(name string, file *repo.File) entry {
	c := entry{at: e.at + "/" + name, version: e.version, path: path.Join(e.path, name), file: file, mode: folderMode}
	if file != nil && e.version.executables[c.path] {
		c.mode = 0o555
	} else if file != nil {
		c.mode = 0o444
	}
	return c
}

func (t *tree) lookupFile(dir entry, name string) (entry, error) {
	if err := t.enter(dir.version); err != nil {
		return entry{}, err
	}
	view, wanted := t.repo.View(t.ctx), path.Join(dir.path, name)
	file, found, err := view.FileAt(dir.version.Root, wanted)
	if found || err != nil {
		return dir.child(name, &file), err
	}
	next, _, err := view.FileAt(dir.version.Root, wanted+"/")
	if err == nil && !strings.HasPrefix(next.Path, wanted+"/") {
		err = fault.ErrNotFound
	}
	return dir.child(name, nil), err
}

func (t *tree) listFiles(dir entry) (entries []entry, _ error) {
	if err := t.enter(dir.version); err != nil {
		return nil, err
	}
	view, prefix := t.repo.View(t.ctx), strings.TrimPrefix(dir.path+"/", "/")
	for from := prefix; ; {
		file, _, err := view.FileAt(dir.version.Root, from)
		rest, inside := strings.CutPrefix(file.Path, prefix)
		if err != nil || !inside || rest == "" {
			return entries, err
		}
		// The next search starts at the least path that is neither this one nor beneath it.
		if name, _, deeper := strings.Cut(rest, "/"); deeper {
			entries, from = append(entries, dir.child(name, nil)), prefix+name+string('/'+1)
		} else {
			entries, from = append(entries, dir.child(name, &file)), file.Path+"\x00"
		}
	}
}
