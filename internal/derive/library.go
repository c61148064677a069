package derive

import (
	"errors"
	"sync"

	"mstore/internal/lib/fault"
	"mstore/internal/source"
	"mstore/merkle"
)

// A Library reads the trees of the newest versions, up to these limits.
const (
	maxVersions = 4096
	maxEntries  = 1 << 21
)

// A Library says which versions have a tensor. It reads their trees on first use, and no chunk.
type Library struct {
	src   source.Source
	roots func() ([]merkle.ID, error)

	read    func() error
	order   map[merkle.ID]int         // of each root, the oldest first
	parents map[merkle.ID][]merkle.ID // of each node above and including the tensors
}

// NewLibrary returns the Library of the versions that roots lists, the oldest first.
func NewLibrary(src source.Source, roots func() ([]merkle.ID, error)) *Library {
	l := &Library{src: src, roots: sync.OnceValues(roots), order: map[merkle.ID]int{}, parents: map[merkle.ID][]merkle.ID{}}
	l.read = sync.OnceValue(l.readTrees)
	return l
}

func (l *Library) readTrees() error {
	roots, err := l.roots()
	entries := 0
	var visit func(id merkle.ID) error
	visit = func(id merkle.ID) error {
		// Holds comes first, because Node answers a missing node by rebuilding the index.
		if held, err := l.src.Holds(merkle.KindVersion, id); !held {
			return err
		}
		n, err := l.src.Node(id)
		for i := 0; err == nil && i < len(n.Entries); i++ {
			e := n.Entries[i]
			if e.Kind == merkle.KindFiles {
				continue
			}
			entries++
			l.parents[e.ID] = append(l.parents[e.ID], id)
			if e.Kind != merkle.KindTensor && len(l.parents[e.ID]) == 1 {
				err = visit(e.ID)
			}
		}
		if errors.Is(err, fault.ErrCorrupt) {
			return nil
		}
		return err
	}
	for i := len(roots) - 1; err == nil && i >= 0 && len(l.order) < maxVersions && entries < maxEntries; i-- {
		if _, seen := l.order[roots[i]]; !seen {
			err = visit(roots[i])
		}
		l.order[roots[i]] = i
	}
	return err
}

// holders returns the roots of the versions that have a tensor.
func (l *Library) holders(tensor merkle.ID) (roots []merkle.ID, err error) {
	if err := l.read(); err != nil {
		return nil, err
	}
	seen := map[merkle.ID]bool{}
	for queue := []merkle.ID{tensor}; len(queue) > 0; queue = queue[1:] {
		for _, parent := range l.parents[queue[0]] {
			if seen[parent] {
				continue
			}
			seen[parent], queue = true, append(queue, parent)
			if _, isRoot := l.order[parent]; isRoot {
				roots = append(roots, parent)
			}
		}
	}
	return roots, nil
}
