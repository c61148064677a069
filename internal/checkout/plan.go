package checkout

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"mstore/internal/lib/fault"
	"mstore/internal/scan/container"
	"mstore/merkle"
)

// plan decides, before anything is written, which files are kept, written and removed.
func (t *Target) plan(files []merkle.File) error {
	if err := checkLocal(files); err != nil {
		return err
	}
	ours, dirs := map[string]bool{}, map[string]bool{}
	for _, f := range files {
		ours[f.Path] = true
		for dir := path.Dir(f.Path); dir != "."; dir = path.Dir(dir) {
			dirs[dir] = true
		}
	}
	p := planner{Target: t, ours: ours, cleared: map[string]bool{}}
	for _, step := range []func() error{
		p.leftovers,
		func() error { return p.folders(dirs) },
		func() error { return p.files(files) },
		func() error { return p.strays(files) },
	} {
		if err := step(); err != nil {
			return err
		}
	}
	if len(p.objections) > 0 {
		const shown = 5
		if more := len(p.objections) - shown; more > 0 {
			p.objections = append(p.objections[:shown], fmt.Sprintf("and %d more", more))
		}
		err := fault.Errorf(fault.ErrConflict, "%s has files that mstore could not bring back:\n  %s", t.dir, strings.Join(p.objections, "\n  "))
		return fault.WithHint(err, "move them away, choose another folder, or let --force replace and remove them")
	}
	return nil
}

// checkLocal refuses paths that this system cannot hold apart, or at all.
func checkLocal(files []merkle.File) error {
	folded := map[string]string{}
	for _, f := range files {
		if _, err := filepath.Localize(f.Path); err != nil {
			return fault.WithHint(fmt.Errorf("%q is not a valid path on this system", f.Path), "leave it out with --exclude")
		}
		key := strings.ToLower(f.Path)
		if other, ok := folded[key]; ok && (runtime.GOOS == "darwin" || runtime.GOOS == "windows") {
			return fault.WithHint(fmt.Errorf("%q and %q are one file on this system", other, f.Path), "leave one out with --exclude")
		}
		folded[key] = f.Path
	}
	return nil
}

type planner struct {
	*Target
	ours       map[string]bool // the version's paths
	cleared    map[string]bool // judged already, and going
	objections []string
}

// lstat returns nil for a path that is free, or soon will be.
func (p *planner) lstat(name string) (fs.FileInfo, error) {
	for dir := name; dir != "."; dir = path.Dir(dir) {
		if p.cleared[dir] {
			return nil, nil
		}
	}
	info, err := p.root.Lstat(name)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil, nil
	}
	return info, err
}

func (p *planner) remove(name string) {
	p.cleared[name], p.removals = true, append(p.removals, name)
}

// written reports whether mstore wrote the file, and it has not changed since.
func (p *planner) written(name string, info fs.FileInfo) bool {
	old, ok := p.note.Files[name]
	return ok && info.Mode().IsRegular() && stampOf(info, old.SHA256) == old
}

// identify returns the SHA-256 of a file, or the zero ID for anything else.
func (p *planner) identify(name string, info fs.FileInfo) (sum merkle.ID, err error) {
	if p.written(name, info) {
		return p.note.Files[name].SHA256, nil
	}
	if sum, ok := p.opts.Known[name]; ok {
		return sum, nil
	}
	if !info.Mode().IsRegular() {
		return sum, nil
	}
	file, err := p.root.Open(name)
	if err != nil {
		return sum, nil // unreadable, so unknown
	}
	defer file.Close()
	h := merkle.NewHash()
	for err == nil && p.ctx.Err() == nil {
		_, err = io.CopyN(h, file, 16<<20)
	}
	if !errors.Is(err, io.EOF) {
		return sum, errors.Join(err, p.ctx.Err())
	}
	return merkle.ID(h.Sum(nil)), nil
}

// object records why the file must not be lost, unless losing it is harmless or forced.
func (p *planner) object(name string, info fs.FileInfo, sum merkle.ID, why string) (err error) {
	harmless := p.opts.Force || p.written(name, info)
	if !harmless && !sum.IsZero() && p.opts.Restorable != nil {
		harmless, err = p.opts.Restorable(sum)
	}
	if !harmless {
		p.objections = append(p.objections, fmt.Sprintf("%q %s", name, why))
	}
	return err
}

// clear plans the removal of a file that must go.
func (p *planner) clear(name string, info fs.FileInfo, why string) (err error) {
	var sum merkle.ID
	if !p.opts.Force {
		sum, err = p.identify(name, info)
	}
	p.remove(name)
	return errors.Join(err, p.object(name, info, sum, why))
}

// leftovers removes what mstore wrote and this version lacks. Files that the
// filters pass over are not this command's business.
func (p *planner) leftovers() error {
	for _, name := range slices.Sorted(maps.Keys(p.note.Files)) {
		info, err := p.lstat(name)
		if err != nil || info == nil || !p.written(name, info) {
			delete(p.note.Files, name)
		} else if !p.ours[name] && p.opts.Selects(name) {
			p.remove(name)
		}
	}
	return nil
}

// folders clears files that stand where the version has folders.
func (p *planner) folders(dirs map[string]bool) error {
	for _, dir := range slices.Sorted(maps.Keys(dirs)) {
		info, err := p.lstat(dir)
		if err == nil && info != nil && !info.IsDir() {
			err = p.clear(dir, info, "is not a folder, and the version has one there")
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *planner) files(files []merkle.File) error {
	for i := range files {
		f := &files[i]
		info, err := p.lstat(f.Path)
		out := &output{File: f, replaces: info != nil}
		if err == nil && info != nil {
			out.kept, err = p.occupant(f, info)
		}
		if err != nil {
			return err
		}
		p.outputs = append(p.outputs, out)
	}
	return nil
}

// occupant judges what is in the place of f, and reports whether it is f already.
func (p *planner) occupant(f *merkle.File, info fs.FileInfo) (same bool, err error) {
	if info.IsDir() {
		return false, fs.WalkDir(p.root.FS(), f.Path, func(name string, d fs.DirEntry, err error) error {
			if err != nil || d.IsDir() || p.cleared[name] {
				return err
			}
			info, err := d.Info()
			if err != nil {
				return err
			}
			return p.clear(name, info, "is in a folder where the version has a file")
		})
	}
	if p.opts.Force && info.Size() != f.Size {
		return false, nil
	}
	sum, err := p.identify(f.Path, info)
	if err != nil || sum == f.SHA256 {
		return err == nil, err
	}
	return false, p.object(f.Path, info, sum, "differs from the version's")
}

// strays clears other weights beside the version's, which a loader might pick instead.
func (p *planner) strays(files []merkle.File) error {
	dirs := map[string]bool{}
	for _, f := range files {
		if container.LooksLikeWeights(f.Path) {
			dirs[path.Dir(f.Path)] = true
		}
	}
	for _, dir := range slices.Sorted(maps.Keys(dirs)) {
		entries, _ := fs.ReadDir(p.root.FS(), dir) // it may not exist yet
		for _, e := range entries {
			name := path.Join(dir, e.Name())
			if e.IsDir() || p.ours[name] || !p.opts.Selects(name) || !container.LooksLikeWeights(name) {
				continue
			}
			info, err := p.lstat(name)
			if err == nil && info != nil {
				err = p.clear(name, info, "holds other weights, which a loader might pick instead")
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}
