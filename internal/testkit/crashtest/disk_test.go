package crashtest

import (
	"errors"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"mstore/internal/repo/backend"
)

// A node is a file or a folder, with what of it would survive a power cut.
type node struct {
	data   []byte
	synced int // how much of data

	durable map[string]*node // nil for a file
	pending []change         // since the folder was last synced
}

// A change gives a name in a folder to a node, or with nil takes it away.
type change struct {
	name string
	to   *node
}

func newFolder() *node { return &node{durable: map[string]*node{}} }

// entries returns a folder's contents with those of its pending changes that landed.
func (n *node) entries(landed func() bool) map[string]*node {
	entries := maps.Clone(n.durable)
	for _, c := range n.pending {
		if !landed() {
			continue
		} else if c.to == nil {
			delete(entries, c.name)
		} else {
			entries[c.name] = c.to
		}
	}
	return entries
}

func always() bool { return true }

// A disk follows the steps on a real folder, and so knows what has been synced.
// It makes no real fsync.
type disk struct {
	dir string

	mu       sync.Mutex
	parent   *node // has the store under the name "store"
	open     map[string]*node
	capacity int                       // in blocks, or 0 for no limit
	ignore   func(s backend.Step) bool // steps that pretend to succeed
	after    func(s backend.Step)      // is told of each step that changed something
}

const blockSize = 4096

// newDisk takes what is in dir to be durable.
func newDisk(dir string) *disk {
	d := &disk{dir: dir, parent: newFolder(), open: map[string]*node{}}
	for name, data := range readImage(dir) {
		at := d.parent
		parts := strings.Split("store/"+name, "/")
		for _, part := range parts[:len(parts)-1] {
			if at.durable[part] == nil {
				at.durable[part] = newFolder()
			}
			at = at.durable[part]
		}
		last := parts[len(parts)-1]
		if last != "" && !strings.HasPrefix(name, "index.db") {
			at.durable[last] = &node{data: data, synced: len(data)}
		}
	}
	return d
}

// find returns the node that a running process sees under a name, or nil.
func (d *disk) find(name string) *node {
	at := d.parent
	if name == ".." {
		return at
	} else if at.entries(always)["store"] == nil {
		at.pending = append(at.pending, change{"store", newFolder()}) // Create makes it with no step
	}
	for part := range strings.SplitSeq(path.Join("store", name), "/") {
		at = at.entries(always)[part]
		if at == nil {
			return nil
		}
	}
	return at
}

func (d *disk) link(name string, to *node) {
	folder := d.find(path.Dir(name))
	folder.pending = append(folder.pending, change{path.Base(name), to})
}

func (n *node) blocks() int {
	used := (len(n.data) + blockSize - 1) / blockSize
	if n.durable != nil {
		for _, child := range n.entries(always) {
			used += child.blocks()
		}
	}
	return used
}

func changes(s backend.Step) bool { return s.Kind != backend.StepRead && s.Kind != backend.StepList }

// step is a [backend.Interceptor].
func (d *disk) step(s backend.Step, do func() error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.ignore != nil && d.ignore(s) {
		return nil
	}
	if s.Kind == backend.StepWrite && d.capacity > 0 && d.parent.blocks()+(len(s.Data)+blockSize-1)/blockSize > d.capacity {
		return &fs.PathError{Op: "write", Path: s.Name, Err: syscall.ENOSPC}
	}
	if s.Kind != backend.StepSync && s.Kind != backend.StepSyncDir {
		if err := do(); err != nil || !changes(s) {
			return err
		}
	}
	switch s.Kind {
	case backend.StepMkdir:
		d.link(s.Name, newFolder())
	case backend.StepCreate:
		d.open[s.Name] = new(node)
		d.link(s.Name, d.open[s.Name])
	case backend.StepWrite:
		d.open[s.Name].data = append(d.open[s.Name].data, s.Data...)
	case backend.StepSync:
		d.open[s.Name].synced = len(d.open[s.Name].data)
	case backend.StepRename:
		d.link(s.To, d.open[s.Name])
		d.link(s.Name, nil)
	case backend.StepRemove:
		d.link(s.Name, nil)
	case backend.StepSyncDir:
		folder := d.find(s.Name)
		if folder == nil {
			return fs.ErrNotExist
		}
		folder.durable, folder.pending = folder.entries(always), nil
	}
	if d.after != nil {
		d.after(s)
	}
	return nil
}

// A cut is what a power cut does to that which was not synced.
type cut int

const (
	dropAll    cut = iota // and the index is the newest, so it knows of packs that are gone
	garbleData            // every name lands, over garbage; the index is gone
	shuffle               // each change lands or not by itself; the index is garbled or not
)

// image returns the store as a power cut would leave it. The caller holds d.mu, or nothing runs.
func (d *disk) image(c cut, rng *rand.Rand) image {
	landed := func() bool { return c == garbleData || c == shuffle && rng.IntN(2) == 0 }
	img := image{}
	var visit func(name string, n *node)
	visit = func(name string, n *node) {
		if n.durable != nil {
			img[name] = nil
			entries := n.entries(landed)
			for _, child := range slices.Sorted(maps.Keys(entries)) {
				if entries[child].durable != nil {
					visit(name+child+"/", entries[child])
				} else {
					visit(name+child, entries[child])
				}
			}
			return
		}
		img[name] = slices.Clone(n.data[:n.synced])
		lost := len(n.data) - n.synced
		if lost > 0 && c != dropAll {
			img[name] = append(img[name], noise(rng, lost-rng.IntN(2)*rng.IntN(lost))...)
		}
	}
	if top := d.parent.entries(landed)["store"]; top != nil {
		visit("", top)
		index, err := os.ReadFile(filepath.Join(d.dir, "index.db"))
		if err == nil && c != garbleData && img["format"] != nil {
			img["index.db"] = index
			if c == shuffle && len(index) > 0 && rng.IntN(2) == 0 {
				copy(index[rng.IntN(len(index)):], noise(rng, blockSize))
			}
		}
	}
	return img
}

func noise(rng *rand.Rand, n int) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(rng.Uint32())
	}
	return b
}

// An image is the files of a store by name. The names of folders end in a slash.
type image map[string][]byte

func readImage(dir string) image {
	img, files := image{}, os.DirFS(dir)
	err := fs.WalkDir(files, ".", func(name string, e fs.DirEntry, err error) error {
		if err == nil && !e.IsDir() {
			img[name], err = fs.ReadFile(files, name)
		} else if err == nil {
			img[strings.TrimPrefix(name+"/", "./")] = nil
		}
		return err
	})
	if !errors.Is(err, fs.ErrNotExist) {
		must(err)
	}
	return img
}

// under returns the names of the files in a folder, sorted.
func (img image) under(dir string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(img)), func(name string) bool {
		return !strings.HasPrefix(name, dir+"/") || strings.HasSuffix(name, "/")
	})
}

func (img image) size(dir string) (size int64) {
	for _, name := range img.under(dir) {
		size += int64(len(img[name]))
	}
	return size
}

// write makes the store in a new folder, which the result removes again.
func (img image) write() (dir string, remove func()) {
	parent, err := os.MkdirTemp("", "")
	must(err)
	dir = filepath.Join(parent, "store")
	for _, name := range slices.Sorted(maps.Keys(img)) {
		if name == "" || strings.HasSuffix(name, "/") {
			must(os.MkdirAll(filepath.Join(dir, name), 0o777))
		} else {
			must(os.WriteFile(filepath.Join(dir, name), img[name], 0o666))
		}
	}
	return dir, func() { _ = os.RemoveAll(parent) }
}
