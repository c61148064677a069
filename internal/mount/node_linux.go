package mount

import (
	"context"
	"encoding/binary"
	"errors"
	"sync"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"mstore/internal/lib/fault"
)

// How long the kernel may go by an answer.
const (
	forEver = 24 * time.Hour // inside a version
	briefly = time.Second    // that a model exists
)

// A node is an entry as the kernel sees it. Its methods ignore their context, which
// any signal to the reader cancels: programs do not expect EINTR from a file.
type node struct {
	fs.Inode
	tree  *tree
	entry entry

	mu    sync.Mutex
	file  *file // which all who have it open share
	opens int
}

var _ interface {
	fs.NodeLookuper
	fs.NodeReaddirer
	fs.NodeGetattrer
	fs.NodeStatfser
	fs.NodeOpener
	fs.NodeReleaser
} = (*node)(nil)

// stableAttr makes two entries one inode only if 126 bits of their identities agree.
func stableAttr(e entry) fs.StableAttr {
	id := e.identity()
	attr := fs.StableAttr{Mode: syscall.S_IFREG, Ino: binary.LittleEndian.Uint64(id[:])>>2 + 2, Gen: binary.LittleEndian.Uint64(id[8:])}
	if e.mode.IsDir() {
		attr.Mode = syscall.S_IFDIR
	}
	return attr
}

func (t *tree) describe(e entry, attr *fuse.Attr) {
	attr.Mode, attr.Nlink = uint32(e.mode.Perm()), 1 // for a folder, 1 says that its subfolders are not counted
	changed := t.started
	if e.version != nil {
		changed = e.version.Added
	}
	attr.SetTimes(&changed, &changed, &changed)
	if e.file != nil {
		attr.Size = uint64(e.file.Size)
	}
}

// errno tells the user of anything but a name that does not exist.
func (t *tree) errno(e entry, err error) syscall.Errno {
	if errors.Is(err, fault.ErrNotFound) {
		return syscall.ENOENT
	}
	t.fail(e, err)
	return syscall.EIO
}

func (n *node) Lookup(ctx context.Context, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	e, err := n.tree.lookup(n.entry, name)
	if err != nil {
		return nil, n.tree.errno(n.entry, err)
	}
	n.tree.describe(e, &out.Attr)
	out.SetAttrTimeout(forEver)
	// A tag is looked up for every path, so a program that starts after it has moved gets the new version.
	if n.entry.version != nil {
		out.SetEntryTimeout(forEver)
	} else if e.version == nil {
		out.SetEntryTimeout(briefly)
	}
	return n.NewInode(ctx, &node{tree: n.tree, entry: e}, stableAttr(e)), 0
}

func (n *node) Readdir(context.Context) (fs.DirStream, syscall.Errno) {
	entries, err := n.tree.list(n.entry)
	if err != nil {
		return nil, n.tree.errno(n.entry, err)
	}
	list := []fuse.DirEntry{{Name: ".", Mode: syscall.S_IFDIR, Ino: n.StableAttr().Ino}, {Name: "..", Mode: syscall.S_IFDIR}}
	for _, e := range entries {
		attr := stableAttr(e)
		list = append(list, fuse.DirEntry{Name: e.name(), Mode: attr.Mode, Ino: attr.Ino})
	}
	return fs.NewListDirStream(list), 0
}

func (n *node) Getattr(_ context.Context, _ fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	n.tree.describe(n.entry, &out.Attr)
	out.SetTimeout(forEver)
	return 0
}

func (n *node) Statfs(_ context.Context, out *fuse.StatfsOut) syscall.Errno {
	out.Bsize, out.Frsize, out.NameLen = 4096, 4096, 255
	return 0
}

// Open is only ever for reading: the kernel refuses all else on a read-only mount.
func (n *node) Open(context.Context, uint32) (fs.FileHandle, uint32, syscall.Errno) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.opens == 0 {
		f, err := n.tree.open(n.entry)
		if err != nil {
			return nil, 0, n.tree.errno(n.entry, err)
		}
		n.file = f
	}
	n.opens++
	return handle{n.file}, fuse.FOPEN_KEEP_CACHE | fuse.FOPEN_NOFLUSH, 0
}

// Release comes once the file is neither open nor mapped.
func (n *node) Release(context.Context, fs.FileHandle) syscall.Errno {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.opens--; n.opens == 0 {
		n.file.close()
		n.file = nil
	}
	return 0
}

type handle struct{ file *file }

var _ fs.FileReader = handle{}

func (h handle) Read(_ context.Context, p []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	n, err := h.file.read(p, offset)
	if err != nil {
		return nil, syscall.EIO
	}
	return fuse.ReadResultData(p[:n]), 0
}
