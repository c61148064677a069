package backend

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"runtime"
	"syscall"
)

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
	shareOpen(u.file, top, 0o666)
	return u, nil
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
	if err := f.makeDurableDir(dir, u.top); err != nil {
		return err
	}
	err := f.step(Step{Kind: StepRename, Name: u.temp, To: u.name}, func() error { return f.renameIfAbsent(u.file.Name(), f.path(u.name)) })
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

func (f *Folder) has(name string) bool {
	_, err := os.Stat(f.path(name))
	return err == nil
}

func (f *Folder) mkdir(dir string, top fs.FileInfo) error {
	if f.has(dir) {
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

// makeDurableDir makes dir, and syncs the entries that lead to it. One that exists may
// be the work of a process that died before it could sync.
func (f *Folder) makeDurableDir(dir string, top fs.FileInfo) error {
	_, synced := f.durable.Load(dir)
	if synced && f.has(dir) {
		return nil
	}
	if dir == "." {
		// The store's parent may be closed to us; then we did not make the store either.
		err := f.syncDir("..")
		if err != nil && !errors.Is(err, fs.ErrPermission) {
			return err
		}
	} else {
		if err := f.makeDurableDir(path.Dir(dir), top); err != nil {
			return err
		}
		// A process that died may have left the store's first file unsynced. A
		// folder that outlived that file would pass for someone else's.
		if path.Dir(dir) == "." && !f.has(dir) {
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
	err = d.Sync()
	if errors.Is(err, syscall.EINVAL) || errors.Is(err, errors.ErrUnsupported) {
		err = nil // SMB and some FUSE file systems have no such call
	}
	return errors.Join(err, d.Close())
}
