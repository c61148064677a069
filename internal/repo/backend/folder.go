package backend

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"path"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
)

// A Folder is a [Backend] on a file system. What it creates is shared as the
// top folder is: see [Share].
type Folder struct {
	dir             string
	intercept       Interceptor
	durable         sync.Map             // folders whose own entry this process has synced
	renaming        sync.Mutex           // held by checkThenRename
	usedPlainRename atomic.Bool          // a file was published by checkThenRename
	networked       atomic.Pointer[bool] // nil until the file system has answered
}

// NewFolder returns the backend in dir, which the first Create makes.
func NewFolder(dir string) *Folder { return &Folder{dir: dir} }

// Dir returns the top folder.
func (f *Folder) Dir() string { return f.dir }

// Networked reports whether the folder may be mounted on other hosts too.
// Of one that does not exist yet it reports false, and asks again next time.
func (f *Folder) Networked() bool {
	if known := f.networked.Load(); known != nil {
		return *known
	}
	networked, err := isNetworked(f.dir)
	if err == nil {
		f.networked.Store(&networked)
	}
	return networked
}

func (f *Folder) path(name string) string { return filepath.Join(f.dir, filepath.FromSlash(name)) }

func (f *Folder) remove(name string) error {
	return f.step(Step{Kind: StepRemove, Name: name}, func() error { return os.Remove(f.path(name)) })
}

// ReadAt implements [Backend].
func (f *Folder) ReadAt(_ context.Context, name string, p []byte, offset int64) error {
	return f.step(Step{Kind: StepRead, Name: name}, func() error { return f.readAt(name, p, offset) })
}

func (f *Folder) readAt(name string, p []byte, offset int64) error {
	file, err := os.Open(f.path(name))
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = file.ReadAt(p, offset)
	if errors.Is(err, io.EOF) {
		return &fs.PathError{Op: "read", Path: file.Name(), Err: io.ErrUnexpectedEOF}
	}
	return err
}

// ReadAll implements [Backend].
func (f *Folder) ReadAll(_ context.Context, name string) (data []byte, err error) {
	err = f.step(Step{Kind: StepRead, Name: name}, func() (err error) {
		data, err = f.readAll(name)
		return err
	})
	return data, err
}

func (f *Folder) readAll(name string) ([]byte, error) {
	file, err := os.Open(f.path(name))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, MaxSmallFile+1))
	if len(data) > MaxSmallFile {
		return nil, &fs.PathError{Op: "read", Path: file.Name(), Err: errTooLarge}
	}
	return data, err
}

// maxListings bounds how often List starts on a folder from which files keep disappearing.
const maxListings = 5

// List implements [Backend].
func (f *Folder) List(_ context.Context, dir string) ([]Info, error) {
	var entries []fs.DirEntry
	err := f.step(Step{Kind: StepList, Name: dir}, func() (err error) {
		entries, err = os.ReadDir(f.path(dir))
		return err
	})
	// A file that has gone since may have been replaced by one of another name, and a listing must not lack both.
	for tries := 1; err == nil; tries++ {
		infos, failure := f.describeAll(dir, entries)
		if failure != nil || len(infos) == len(entries) || tries == maxListings {
			return infos, failure
		}
		entries, err = os.ReadDir(f.path(dir))
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return nil, err
}

// describeAll leaves out the entries that have been deleted.
func (f *Folder) describeAll(dir string, entries []fs.DirEntry) ([]Info, error) {
	infos := make([]Info, 0, len(entries))
	for _, e := range entries {
		info, listed, err := f.describe(dir, e)
		if err != nil {
			return nil, err
		} else if listed {
			infos = append(infos, info)
		}
	}
	return infos, nil
}

// ListFrom implements [Backend].
func (f *Folder) ListFrom(ctx context.Context, dir, prefix, after string) ([]Info, error) {
	infos, err := f.List(ctx, dir)
	return only(infos, prefix, after), err
}

// PageSize implements [Backend].
func (f *Folder) PageSize() int { return math.MaxInt32 }

// describe follows a link, as reading does. An entry that is closed to us, or a link that
// leads nowhere, is listed with no size: it may be the store's own, and must not seem deleted.
func (f *Folder) describe(dir string, e fs.DirEntry) (info Info, listed bool, err error) {
	stat, err := os.Stat(filepath.Join(f.path(dir), e.Name()))
	switch {
	case err == nil && stat.IsDir():
		return Info{Name: e.Name(), Dir: true}, true, nil
	case err == nil:
		return Info{Name: e.Name(), Size: stat.Size()}, true, nil
	case e.Type()&fs.ModeSymlink != 0 || errors.Is(err, fs.ErrPermission):
		return Info{Name: e.Name(), Dir: e.IsDir()}, true, nil
	case errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ESTALE):
		return Info{}, false, nil // deleted since the listing
	}
	return Info{}, false, err
}

// Delete implements [Backend].
func (f *Folder) Delete(_ context.Context, name string) error {
	err := f.remove(name)
	if err == nil {
		return f.syncDir(path.Dir(name))
	} else if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	stat, statErr := os.Lstat(f.path(name))
	if statErr == nil && stat.IsDir() {
		return nil
	}
	return err
}

// Settle implements [Backend].
func (f *Folder) Settle(dir string) error {
	if err := f.syncDir(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Changed implements [Backend].
func (f *Folder) Changed(dir string) (uint64, bool) {
	if f.Networked() {
		return 0, false
	}
	info, err := os.Stat(f.path(dir))
	if err != nil {
		return 0, errors.Is(err, fs.ErrNotExist)
	}
	return uint64(info.ModTime().UnixNano()), true
}

// LocalDir implements [Backend].
func (f *Folder) LocalDir() string {
	if f.Networked() {
		return ""
	}
	return f.dir
}

// Warnings implements [Backend].
func (f *Folder) Warnings() []string {
	if f.usedPlainRename.Load() {
		return []string{f.dir + " is on a disk with neither hard links nor a rename that refuses a taken name: " + oneWriter}
	}
	return nil
}
