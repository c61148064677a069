// Package scan turns plain files into a version's tree.
package scan

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"mstore/internal/lib/fault"
	"mstore/internal/scan/container"
)

// ListOptions say what List takes.
type ListOptions struct {
	Filter
	Scheme       int    // the newest that is allowed; zero means merkle.NewestScheme
	AllowDamaged bool   // take damaged weights as plain bytes instead of refusing them
	Lenient      bool   // for reusing what is there: pass over unreadable files, and let files change
	Partial      bool   // the files are one part of a version: others that they call for may be absent
	Store        string // a store's folder, which is left out if it lies inside
	// Beside are files about the version, such as its manifest or signature. They
	// are left out if they lie inside.
	Beside []fs.FileInfo
	// Expected are the names of files that ought to be there. An Include may match just these.
	Expected []string
	// Skip, if set, says why a file in a folder is left out, or returns "".
	Skip func(name string) (why string)
	// Memory, if set, holds the files by path. Nothing on disk is read then.
	Memory map[string]*io.SectionReader
}

// List walks a file or folder, following links, and parses the headers of what it finds.
func List(ctx context.Context, top string, opts ListOptions) (*Listing, error) {
	if opts.Memory != nil {
		return listMemory(ctx, top, opts)
	}
	w := walker{ctx: ctx, opts: opts, Listing: Listing{origin: top, filter: opts.Filter, lenient: opts.Lenient}}
	w.store, _ = os.Stat(opts.Store)
	info, err := stat(top)
	if err != nil {
		return nil, err
	}
	w.realTop, _ = realPath(top) // failing that, every link counts as leading out
	name := "."
	if !info.IsDir() {
		name, w.Lone = filepath.Base(top), true
	} else if os.SameFile(info, w.store) {
		return nil, fault.Errorf(fault.ErrUsage, "%s is the store itself", top)
	}
	if err := w.visit(name, top, info, nil); err != nil {
		return nil, err
	}
	return &w.Listing, w.inspect(ctx, w.seen, opts)
}

type walker struct {
	Listing
	ctx     context.Context
	opts    ListOptions
	store   fs.FileInfo
	realTop string   // the folder that was asked for, without links
	seen    []string // also those that are excluded
}

// stat follows links, and explains those that lead nowhere.
func stat(p string) (fs.FileInfo, error) {
	info, err := os.Stat(p)
	if err == nil {
		return info, nil
	}
	if target, linkErr := os.Readlink(p); linkErr == nil {
		err = fmt.Errorf("%s is a link to %q, which cannot be followed: %w", p, target, errors.Unwrap(err))
		if strings.Contains(filepath.ToSlash(target), ".git/annex/objects/") {
			return nil, fault.WithHint(err, "fetch it with `git annex get`, or leave it out with --exclude")
		}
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
		w.seen = append(w.seen, name)
		if !w.opts.Selects(name) {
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
		w.files = append(w.files, onDisk(name, p, info))
		return nil
	}
	if slices.ContainsFunc(ancestors, func(a fs.FileInfo) bool { return os.SameFile(a, info) }) {
		return fault.WithHint(fmt.Errorf("%s is a link that loops back to a folder above it", p), "remove the link, or leave it out with --exclude")
	}
	entries, err := os.ReadDir(p)
	if err != nil {
		return unreadable(p, err)
	}
	if len(entries) == 0 && name != "." && w.opts.Selects(name) {
		w.note(noteEmpty, "left out %q: an empty folder", name)
	}
	for _, e := range entries {
		err := w.visitEntry(path.Join(name, e.Name()), filepath.Join(p, e.Name()), e.Type(), append(ancestors, info))
		if err != nil && !w.lenient {
			return err
		}
	}
	return context.Cause(w.ctx)
}

func (w *walker) visitEntry(name, p string, kind fs.FileMode, ancestors []fs.FileInfo) error {
	info, err := stat(p)
	why := NeverTaken(name)
	if why == "" && w.opts.Skip != nil && (err != nil || !info.IsDir()) {
		why = w.opts.Skip(name)
	}
	switch {
	case why != "":
	case err == nil && os.SameFile(info, w.store):
		why = "the store itself"
	case err == nil && slices.ContainsFunc(w.opts.Beside, func(b fs.FileInfo) bool { return os.SameFile(b, info) }):
		why = "it is about the other files"
	case err != nil && !w.opts.Selects(name):
		return nil
	case err != nil:
		return err
	default:
		if kind&fs.ModeSymlink != 0 {
			w.noteLink(name, p)
		}
		err := w.visit(name, p, info, ancestors)
		if !matchesAny(w.opts.Exclude, name) {
			return err
		}
		return nil // nothing in it was wanted; it was walked only for what --include matches
	}
	w.note(noteLeftOut, "left out %q: %s", name, why)
	return nil
}

// NeverTaken says why List passes over a file or folder of this name, if it does.
func NeverTaken(name string) (why string) {
	for ; name != "." && name != "/"; name = path.Dir(name) {
		switch {
		case strings.EqualFold(path.Base(name), ".git"):
			return "git's own data"
		case strings.HasSuffix("/"+name, "/.cache/huggingface"):
			return "a download's own records"
		case IsPartial(name):
			return "an unfinished download"
		}
	}
	return ""
}

func onDisk(name, p string, info fs.FileInfo) input {
	open := func() (*os.File, error) {
		file, err := os.Open(p)
		if err != nil {
			return nil, unreadable(p, err)
		}
		return file, nil
	}
	return input{info: info, Input: Input{
		Name: name, Where: p, Size: info.Size(), Executable: info.Mode()&0o100 != 0,
		OpenAt: func(context.Context) (container.ReaderAtCloser, error) { return open() },
		Open:   func(context.Context) (io.ReadCloser, error) { return open() },
	}}
}
