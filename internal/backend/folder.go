package backend

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"sync"
)

// TempDir is where a Folder keeps files until they are published.
const TempDir = "tmp"

// A Folder is a [Backend] on a file system. What it creates gets the
// permissions of the top folder, whatever the umask, so a store that a group
// may write stays so.
type Folder struct {
	dir     string
	durable sync.Map // folders whose own entry this process has synced
}

// NewFolder returns the backend in dir, which the first Create makes.
func NewFolder(dir string) *Folder { return &Folder{dir: dir} }

// Dir returns the top folder.
func (f *Folder) Dir() string { return f.dir }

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
	mode := top.Mode() & (fs.ModePerm | fs.ModeSetgid)
	if err := mkdir(f.path(TempDir), mode); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(f.path(TempDir+"/"+path.Base(name)+"."+rand.Text()[:8]), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return nil, err
	}
	_ = file.Chmod(mode & 0o666) // some file systems have no modes
	return &folderUpload{folder: f, file: file, name: name, mode: mode}, nil
}

func mkdir(dir string, mode fs.FileMode) error {
	err := os.Mkdir(dir, mode)
	if err == nil {
		_ = os.Chmod(dir, mode) // some file systems have no modes
	} else if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

// ensure makes dir, and syncs the entries that lead to it. One that exists may
// be the work of a process that died before it could sync.
func (f *Folder) ensure(dir string, mode fs.FileMode) error {
	if _, ok := f.durable.Load(dir); ok {
		return nil
	}
	if dir == "." {
		// The store's parent may be closed to us; then we did not make the store either.
		if err := SyncDir(filepath.Join(f.dir, "..")); err != nil && !errors.Is(err, fs.ErrPermission) {
			return err
		}
	} else {
		if err := f.ensure(path.Dir(dir), mode); err != nil {
			return err
		}
		if err := mkdir(f.path(dir), mode); err != nil {
			return err
		}
		if err := SyncDir(f.path(path.Dir(dir))); err != nil {
			return err
		}
	}
	f.durable.Store(dir, true)
	return nil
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
	return errors.Join(d.Sync(), d.Close())
}

type folderUpload struct {
	folder  *Folder
	file    *os.File
	name    string
	mode    fs.FileMode
	flushed bool
}

func (u *folderUpload) Write(p []byte) (int, error) { return u.file.Write(p) }

func (u *folderUpload) Flush() error {
	if u.flushed {
		return nil
	}
	if err := u.file.Sync(); err != nil {
		return err
	}
	u.flushed = true
	return u.file.Close()
}

// Publish syncs the bytes before the name, so that a crash never leaves a name
// over missing bytes.
func (u *folderUpload) Publish() error {
	dir := path.Dir(u.name)
	if err := u.Flush(); err != nil {
		return err
	}
	if err := u.folder.ensure(dir, u.mode); err != nil {
		return err
	}
	if err := renameIfAbsent(u.file.Name(), u.folder.path(u.name)); err != nil {
		return err
	}
	return SyncDir(u.folder.path(dir))
}

func (u *folderUpload) Abort() {
	_ = u.file.Close()
	_ = os.Remove(u.file.Name())
}

// linkIfAbsent renames through a hard link, which is atomic on NFS too.
func linkIfAbsent(from, to string) error {
	if err := os.Link(from, to); err != nil {
		return err
	}
	return os.Remove(from)
}

// ReadAt implements [Backend].
func (f *Folder) ReadAt(_ context.Context, name string, p []byte, offset int64) error {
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
func (f *Folder) ReadAll(_ context.Context, name string) ([]byte, error) {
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
	entries, err := os.ReadDir(f.path(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	infos := make([]Info, 0, len(entries))
	for _, e := range entries {
		info, err := e.Info()
		if errors.Is(err, fs.ErrNotExist) {
			continue // deleted since the listing
		} else if err != nil {
			return nil, err
		}
		infos = append(infos, Info{e.Name(), info.Size()})
	}
	return infos, nil
}

// Delete implements [Backend].
func (f *Folder) Delete(_ context.Context, name string) error {
	if err := os.Remove(f.path(name)); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return SyncDir(f.path(path.Dir(name)))
}
