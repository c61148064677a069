package mount

import (
	"errors"
	"fmt"
	"slices"
	"sort"
	"sync"

	"mstore/internal/lib/fault"
	"mstore/internal/source"
	"mstore/merkle"
)

// A file is open for reading, and claimed. It needs neither its tree nor its name any more. It is safe for concurrent use.
type file struct {
	tree   *tree
	entry  entry
	reader source.Reader
	layout
	ahead   readAhead
	release func()
	failed  sync.Map // the indexes of the chunks that the user has been told of
}

// A layout says where a file's chunks and tensors lie.
type layout struct {
	chunks     []merkle.Chunk
	ends       []int64 // of each chunk
	tensorEnds []int64 // of each tensor, and of each stretch of other bytes
}

// indexAt returns the index of the first of ends that lies beyond offset.
func indexAt(ends []int64, offset int64) int {
	return sort.Search(len(ends), func(i int) bool { return ends[i] > offset })
}

func startOf(ends []int64, i int) int64 {
	if i == 0 {
		return 0
	}
	return ends[i-1]
}

func (l *layout) size() int64 { return startOf(l.ends, len(l.ends)) }

func readLayout(nodes merkle.Nodes, node merkle.ID, size int64) (l layout, _ error) {
	for span, err := range source.Range(nodes, node, 0, size) {
		if err != nil {
			return l, err
		}
		l.chunks, l.ends = append(l.chunks, span.Chunk), append(l.ends, l.size()+int64(span.Chunk.Size))
	}
	if l.size() != size {
		return l, fault.Errorf(fault.ErrCorrupt, "its chunks do not add up to its size of %d bytes", size)
	}
	err := l.addTensors(nodes, node, 0)
	l.tensorEnds = slices.Compact(append(l.tensorEnds, size))
	return l, err
}

// addTensors notes both ends of each tensor under a file's node, which begins at offset.
func (l *layout) addTensors(nodes merkle.Nodes, node merkle.ID, offset int64) error {
	n, err := nodes.Node(node)
	if err != nil {
		return err
	}
	for _, e := range n.Entries {
		switch e.Kind {
		case merkle.KindTensor:
			l.tensorEnds = append(l.tensorEnds, offset, offset+e.Size)
		case merkle.KindFile:
			if err := l.addTensors(nodes, e.ID, offset); err != nil {
				return err
			}
		}
		offset += e.Size
	}
	return nil
}

// open succeeds for a damaged file too, whose sound chunks can be read. The caller closes the file.
func (t *tree) open(e entry) (*file, error) {
	view := t.repo.View(t.ctx)
	l, err := readLayout(view, e.file.Node, e.file.Size)
	if err != nil {
		return nil, t.unlessRemoved(e.version, err)
	}
	release, whole, err := t.claim.Cover(l.chunks)
	if err != nil {
		return nil, err
	}
	if !whole {
		if err := t.unlessRemoved(e.version, fault.ErrCorrupt); errors.Is(err, fault.ErrNotFound) {
			release()
			return nil, err
		}
	}
	return &file{tree: t, entry: e, reader: source.Reader{Source: view}, layout: l, release: release}, nil
}

func (f *file) close() { f.release() }

// read fills p, or as much of it as the file reaches. It gives all of that or fails,
// for the kernel takes a short read as the end of the file, and pads it with zeros.
func (f *file) read(p []byte, offset int64) (int, error) {
	if offset < 0 || offset >= f.size() || len(p) == 0 {
		return 0, nil
	}
	p = p[:min(int64(len(p)), f.size()-offset)]
	cache := f.tree.chunks
	cache.decodeAhead(f.reader, f.ahead.after(&f.layout, offset, offset+int64(len(p)), cache.window))
	for i, n := indexAt(f.ends, offset), 0; n < len(p); i++ {
		start := startOf(f.ends, i)
		copied, err := cache.read(f.reader, f.chunks[i], p[n:], int(offset+int64(n)-start))
		if err != nil {
			if _, told := f.failed.LoadOrStore(i, true); !told {
				f.tree.fail(f.entry, fmt.Errorf("bytes %d to %d: %w", start, f.ends[i]-1, f.tree.unlessRemoved(f.entry.version, err)))
			}
			return 0, err
		}
		n += copied
	}
	return len(p), nil
}
