package backend

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
)

// A Folder is a [Backend] on a file system. What it creates gets the
// permissions of the top folder, whatever the umask, so a store that a group
// may write stays so.
type Folder struct {
	dir       string
	intercept Interceptor
	durable   sync.Map             // folders whose own entry this process has synced
	networked atomic.Pointer[bool] // nil until the file system has answered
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

// Create implements [Backend].
func (f *Folder) Create(_ context.Context, name string) (Upload, error) {
	if err := os.MkdirAll(f.dir, 0o777); err != nil {
		return nil, err
	}
	top, err := os.Stat(f.dir)
	if err != nil {
		return nil, err
	}
	if err := f.mkdir(TempDir, top); err != nil {
		return nil, err
	}
	u := &folderUpload{folder: f, name: name, top: top, temp: TempName()}
	err = f.step(Step{Kind: StepCreate, Name: u.temp}, func() (err error) {
		u.file, err = os.OpenFile(f.path(u.temp), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
		return err
	})
	if err != nil {
		return nil, err
	}
	Share(u.file.Name(), top, 0o666)
	return u, nil
}

// Share gives something new the group of the folder top, and those of its
// permissions that are in mask. Some file systems have neither, so it cannot fail.
func Share(path string, top fs.FileInfo, mask fs.FileMode) {
	joinGroup(path, top)
	_ = os.Chmod(path, top.Mode()&mask)
}

func (f *Folder) mkdir(dir string, top fs.FileInfo) error {
	if _, err := os.Stat(f.path(dir)); err == nil {
		return nil
	}
	err := f.step(Step{Kind: StepMkdir, Name: dir}, func() error { return os.Mkdir(f.path(dir), top.Mode().Perm()) })
	if err == nil {
		Share(f.path(dir), top, fs.ModePerm|fs.ModeSetgid)
	} else if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

// ensure makes dir, and syncs the entries that lead to it. One that exists may
// be the work of a process that died before it could sync.
func (f *Folder) ensure(dir string, top fs.FileInfo) error {
	if _, ok := f.durable.Load(dir); ok {
		if _, err := os.Stat(f.path(dir)); err == nil {
			return nil
		}
	}
	if dir == "." {
		// The store's parent may be closed to us; then we did not make the store either.
		if err := f.syncDir(".."); err != nil && !errors.Is(err, fs.ErrPermission) {
			return err
		}
	} else {
		if err := f.ensure(path.Dir(dir), top); err != nil {
			return err
		}
		// A process that died may have left the store's first file unsynced. A
		// folder that outlived that file would pass for someone else's.
		if _, err := os.Stat(f.path(dir)); err != nil && path.Dir(dir) == "." {
			if err := f.syncDir("."); err != nil {
				return err
			}
		}
		if err := f.mkdir(dir, top); err != nil {
			return err
		}
		if err := f.syncDir(path.Dir(dir)); err != nil {
			return err
		}
	}
	f.durable.Store(dir, true)
	return nil
}

func (f *Folder) syncDir(dir string) error {
	return f.step(Step{Kind: StepSyncDir, Name: dir}, func() error { return SyncDir(f.path(dir)) })
}

// SyncDir makes the entries of a folder durable.
func SyncDir(dir string) error {
	if runtime.GOOS == "windows" {
		return nil // NTFS journals them, and offers no such call
	}
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	if err = d.Sync(); errors.Is(err, syscall.EINVAL) || errors.Is(err, errors.ErrUnsupported) {
		err = nil // SMB and some FUSE file systems have no such call
	}
	return errors.Join(err, d.Close())
}

type folderUpload struct {
	folder     *Folder
	file       *os.File
	name, temp string
	top        fs.FileInfo
	flushed    bool
	published  bool
	failure    error // a second fsync may succeed although the first lost the data
}

func (u *folderUpload) Write(p []byte) (n int, err error) {
	err = u.folder.step(Step{Kind: StepWrite, Name: u.temp, Data: p}, func() (err error) {
		n, err = u.file.Write(p)
		return err
	})
	u.failure = cmp.Or(u.failure, err)
	return n, err
}

func (u *folderUpload) Flush() error {
	if !u.flushed && u.failure == nil {
		u.flushed = true
		u.failure = errors.Join(u.folder.step(Step{Kind: StepSync, Name: u.temp}, u.file.Sync), u.file.Close())
	}
	return u.failure
}

// Publish syncs the bytes before the name, so that a crash never leaves a name
// over missing bytes.
func (u *folderUpload) Publish() error {
	f, dir := u.folder, path.Dir(u.name)
	if err := u.Flush(); err != nil {
		return err
	}
	if err := f.ensure(dir, u.top); err != nil {
		return err
	}
	err := f.step(Step{Kind: StepRename, Name: u.temp, To: u.name}, func() error { return renameIfAbsent(u.file.Name(), f.path(u.name)) })
	if err != nil {
		return err
	}
	u.published = true
	return f.syncDir(dir)
}

func (u *folderUpload) Abort() {
	if !u.published {
		_ = u.file.Close()
		_ = u.folder.remove(u.temp)
	}
}

func (f *Folder) remove(name string) error {
	return f.step(Step{Kind: StepRemove, Name: name}, func() error { return os.Remove(f.path(name)) })
}

// linkIfAbsent renames through a hard link, which is atomic on NFS too.
func linkIfAbsent(from, to string) error {
	if err := os.Link(from, to); err != nil {
		// NFS repeats a call whose reply was lost, and then finds its own link in the way.
		a, errFrom := os.Stat(from)
		b, errTo := os.Stat(to)
		if errFrom != nil || errTo != nil || !os.SameFile(a, b) {
			return err
		}
	}
	_ = os.Remove(from) // the file is published, and gc clears what stays behind
	return nil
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
	if _, err = file.ReadAt(p, offset); errors.Is(err, io.EOF) {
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

// List implements [Backend].
func (f *Folder) List(_ context.Context, dir string) ([]Info, error) {
	var entries []fs.DirEntry
	err := f.step(Step{Kind: StepList, Name: dir}, func() (err error) {
		entries, err = os.ReadDir(f.path(dir))
		return err
	})
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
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
	if stat, statErr := os.Lstat(f.path(name)); statErr == nil && stat.IsDir() {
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
func (f *Folder) Warnings() []string { return nil }
