// Package folder is mstore's dealings with plain files: listing and hashing
// them as a version, and writing a version's files into a folder.
package folder

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"mstore/internal/container"
	"mstore/internal/fault"
)

// ListOptions say what List takes.
type ListOptions struct {
	Filter
	AllowDamaged bool   // take damaged weights as plain bytes instead of refusing them
	Lenient      bool   // for reusing what is there: pass over unreadable files, and let files change
	Store        string // a store's folder, which is left out if it lies inside
}

// A Listing is the files of a path, with the tensors that they hold.
type Listing struct {
	Notes []string // for the user: what was left out, or is taken as plain bytes

	path    string
	files   []input
	lenient bool
}

type input struct {
	name string // relative, with slashes
	path string // to open
	info fs.FileInfo
	container.File
}

// List walks a file or folder, following links, and parses the headers of what it finds.
func List(ctx context.Context, top string, opts ListOptions) (*Listing, error) {
	w := walker{ctx: ctx, opts: opts, Listing: Listing{path: top, lenient: opts.Lenient}}
	w.store, _ = os.Stat(opts.Store)
	info, err := stat(top)
	if err != nil {
		return nil, err
	}
	name := "."
	if !info.IsDir() {
		name = filepath.Base(top)
	} else if os.SameFile(info, w.store) {
		return nil, fault.Errorf(fault.ErrUsage, "%s is the store itself", top)
	}
	if err := w.visit(name, top, info, nil); err != nil {
		return nil, err
	}
	if err := opts.check(w.seen); err != nil {
		return nil, err
	}
	slices.SortFunc(w.files, func(a, b input) int { return strings.Compare(a.name, b.name) })
	return &w.Listing, w.inspect()
}

// Size returns the total size of the files.
func (l *Listing) Size() (size int64) {
	for _, f := range l.files {
		size += f.info.Size()
	}
	return size
}

// CheckNotEmpty refuses a listing with no files, which is nearly always a wrong path.
func (l *Listing) CheckNotEmpty() error {
	if len(l.files) == 0 {
		return fault.WithHint(fmt.Errorf("%s has no files to take", l.path), "check the path and the filters")
	}
	return nil
}

// Executables returns the paths of the files that their owner may run.
func (l *Listing) Executables() (paths []string) {
	for _, f := range l.files {
		if f.info.Mode()&0o100 != 0 {
			paths = append(paths, f.name)
		}
	}
	return paths
}

type walker struct {
	Listing
	ctx   context.Context
	opts  ListOptions
	store fs.FileInfo
	seen  []string // also those that are excluded
}

// stat follows links, and explains those that lead nowhere.
func stat(p string) (fs.FileInfo, error) {
	info, err := os.Stat(p)
	if err == nil {
		return info, nil
	}
	if target, linkErr := os.Readlink(p); linkErr == nil {
		err = fmt.Errorf("%s is a link to %q, which cannot be followed: %w", p, target, errors.Unwrap(err))
		return nil, fault.WithHint(err, "restore what the link points to, or leave it out with --exclude")
	}
	return nil, unreadable(p, err)
}

func unreadable(p string, err error) error {
	if pathErr := (*fs.PathError)(nil); errors.As(err, &pathErr) {
		err = pathErr.Err
	}
	err = fmt.Errorf("cannot read %s: %w", p, err)
	if errors.Is(err, fs.ErrPermission) {
		return fault.WithHint(err, "make it readable, or leave it out with --exclude")
	}
	return fault.WithHint(err, "check the path")
}

func (w *walker) visit(name, p string, info fs.FileInfo, ancestors []fs.FileInfo) error {
	if !info.IsDir() {
		if w.seen = append(w.seen, name); !w.opts.selects(name) {
			return nil
		}
		if !info.Mode().IsRegular() {
			return fault.WithHint(fmt.Errorf("%s is a pipe, socket or device, not a file", p), "save it as a file, or leave it out with --exclude")
		}
		if !utf8.ValidString(name) {
			return fault.WithHint(fmt.Errorf("the name of %q is not UTF-8", p), "rename it, or leave it out with --exclude")
		}
		file, err := os.Open(p)
		if err != nil {
			return unreadable(p, err)
		}
		defer file.Close()
		w.files = append(w.files, input{name: name, path: p, info: info})
		return nil
	}
	if slices.ContainsFunc(ancestors, func(a fs.FileInfo) bool { return os.SameFile(a, info) }) {
		return fault.WithHint(fmt.Errorf("%s is a link that loops back to a folder above it", p), "remove the link, or leave it out with --exclude")
	}
	entries, err := os.ReadDir(p)
	if err != nil {
		return unreadable(p, err)
	}
	for _, e := range entries {
		if err := w.visitEntry(path.Join(name, e.Name()), filepath.Join(p, e.Name()), append(ancestors, info)); err != nil && !w.lenient {
			return err
		}
	}
	return context.Cause(w.ctx)
}

func (w *walker) visitEntry(name, p string, ancestors []fs.FileInfo) error {
	info, err := stat(p)
	why := ""
	switch {
	case strings.EqualFold(path.Base(name), ".git"):
		why = "git's own data"
	case strings.HasSuffix("/"+name, "/.cache/huggingface"):
		why = "a download's own records"
	case isPartial(name):
		why = "an unfinished download"
	case err == nil && os.SameFile(info, w.store):
		why = "the store itself"
	case err != nil && !w.opts.selects(name):
		return nil
	case err != nil:
		return err
	default:
		if err := w.visit(name, p, info, ancestors); !matchesAny(w.opts.Exclude, name) {
			return err
		}
		return nil // nothing in it was wanted; it was walked only for what --include matches
	}
	w.Notes = append(w.Notes, fmt.Sprintf("left out %q: %s", name, why))
	return nil
}

func (w *walker) inspect() error {
	inputs := make([]container.Input, len(w.files))
	for i, f := range w.files {
		inputs[i] = container.Input{Path: f.name, Size: f.info.Size(), Open: func() (container.ReaderAtCloser, error) {
			file, err := os.Open(f.path)
			if err != nil {
				return nil, unreadable(f.path, err)
			}
			return file, nil
		}}
	}
	// A lone file is taken on its own merits: nothing else was asked for.
	lone := len(w.files) == 1 && w.files[0].path == w.path
	report, err := container.Inspect(w.ctx, inputs, func(name string) bool { return lone || !w.opts.selects(name) })
	if err != nil {
		return err
	}
	var refusals []error
	for _, d := range report.Damage {
		w.Notes = append(w.Notes, fmt.Sprintf("%q is damaged, and taken byte for byte: %s", d.Path, d.Cause))
		p := w.path
		if !lone {
			p = filepath.Join(p, d.Path)
		}
		refusals = append(refusals, fault.Errorf(fault.ErrCorrupt, "%s: %s", p, d.Cause))
	}
	if len(refusals) > 0 && !w.opts.AllowDamaged && !w.lenient {
		return fault.WithHint(errors.Join(refusals...), report.Damage[0].Advice+"; or take it as it is with --allow-damaged")
	}
	for i, f := range report.Files {
		if w.files[i].File = f; f.Note != "" {
			w.Notes = append(w.Notes, fmt.Sprintf("%q is taken as plain bytes: %s", w.files[i].name, f.Note))
		}
	}
	return nil
}
