package folding

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

// A disk is a FUSE file system with rules of its own for names. Like FAT it has
// no links or modes, refuses colons, and keeps times to two seconds.
type disk struct {
	fold      func(string) string // names are one if it makes them equal
	preserves bool                // a new name is kept as it was given, not as fold makes it
	backing   string
}

// mount returns an empty folder on the disk, or skips the test.
func (d disk) mount(t *testing.T) string {
	d.backing = t.TempDir()
	dir := t.TempDir()
	server, err := fs.Mount(dir, &diskNode{disk: &d}, &fs.Options{MountOptions: fuse.MountOptions{DirectMount: true}})
	if err != nil {
		t.Skip("cannot mount: ", err)
	}
	t.Cleanup(func() {
		if err := server.Unmount(); err != nil {
			t.Error(err)
		}
	})
	return dir
}

type diskNode struct {
	fs.Inode
	disk *disk
}

// backing returns where a child of n is kept, or with no name n itself.
func (n *diskNode) backing(name string) string {
	at := n.disk.backing
	for part := range strings.SplitSeq(filepath.Join(n.Path(nil), name), "/") {
		if !n.disk.preserves {
			part = n.disk.fold(part)
		}
		entries, _ := os.ReadDir(at)
		for _, e := range entries {
			if n.disk.fold(e.Name()) == n.disk.fold(part) {
				part = e.Name()
			}
		}
		at = filepath.Join(at, part)
	}
	return at
}

func describe(path string, attr *fuse.Attr) syscall.Errno {
	var st syscall.Stat_t
	if err := syscall.Lstat(path, &st); err != nil {
		return fs.ToErrno(err)
	}
	*attr = fuse.Attr{Mode: st.Mode | 0o777, Size: uint64(st.Size), Nlink: 1, Mtime: uint64(st.Mtim.Sec) &^ 1}
	return 0
}

func (n *diskNode) Getattr(_ context.Context, _ fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	return describe(n.backing(""), &out.Attr)
}

func (n *diskNode) Setattr(context.Context, fs.FileHandle, *fuse.SetAttrIn, *fuse.AttrOut) syscall.Errno {
	return syscall.EPERM
}

func (n *diskNode) Symlink(context.Context, string, string, *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return nil, syscall.EPERM
}

func (n *diskNode) Lookup(ctx context.Context, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	if errno := describe(n.backing(name), &out.Attr); errno != 0 {
		return nil, errno
	}
	kind := out.Mode & syscall.S_IFMT
	if known := n.GetChild(name); known != nil && known.Mode() == kind {
		return known, 0
	}
	return n.NewInode(ctx, &diskNode{disk: n.disk}, fs.StableAttr{Mode: kind}), 0
}

func (n *diskNode) Readdir(context.Context) (fs.DirStream, syscall.Errno) {
	return fs.NewLoopbackDirStream(n.backing(""))
}

func (n *diskNode) Mkdir(ctx context.Context, name string, _ uint32, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	if err := syscall.Mkdir(n.backing(name), 0o777); err != nil {
		return nil, fs.ToErrno(err)
	}
	return n.Lookup(ctx, name, out)
}

func openBacking(path string, flags uint32) (fs.FileHandle, uint32, syscall.Errno) {
	fd, err := syscall.Open(path, int(flags), 0o666)
	if err != nil {
		return nil, 0, fs.ToErrno(err)
	}
	return fs.NewLoopbackFile(fd), fuse.FOPEN_DIRECT_IO, 0
}

func (n *diskNode) Open(_ context.Context, flags uint32) (fs.FileHandle, uint32, syscall.Errno) {
	return openBacking(n.backing(""), flags)
}

func (n *diskNode) Create(ctx context.Context, name string, flags, _ uint32, out *fuse.EntryOut) (*fs.Inode, fs.FileHandle, uint32, syscall.Errno) {
	if strings.Contains(name, ":") {
		return nil, nil, 0, syscall.EINVAL
	}
	file, fileFlags, errno := openBacking(n.backing(name), flags|syscall.O_CREAT)
	if errno != 0 {
		return nil, nil, 0, errno
	}
	node, errno := n.Lookup(ctx, name, out)
	return node, file, fileFlags, errno
}

func (n *diskNode) Unlink(_ context.Context, name string) syscall.Errno {
	return fs.ToErrno(syscall.Unlink(n.backing(name)))
}

func (n *diskNode) Rmdir(_ context.Context, name string) syscall.Errno {
	return fs.ToErrno(syscall.Rmdir(n.backing(name)))
}

func (n *diskNode) Rename(_ context.Context, name string, parent fs.InodeEmbedder, newName string, _ uint32) syscall.Errno {
	return fs.ToErrno(syscall.Rename(n.backing(name), parent.(*diskNode).backing(newName)))
}
