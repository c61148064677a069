package web

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"mstore/internal/values"
	"mstore/merkle"
)

// contents is the names and sizes in a version's tree. Dtypes and shapes take a
// look-up for each tensor, so a page reads only those that it shows.
type contents struct {
	files   []merkle.Entry
	tensors []merkle.Entry
	sets    []string

	autoClass string // of transformers, if that can load the version

	// These are left empty beyond summedTensors.
	DTypes     string
	Parameters int64
}

const summedTensors = 5000

type tensorRow struct {
	Name string
	*merkle.Tensor
}

type fileRow struct {
	Path   string
	Size   int64
	SHA256 merkle.ID
}

// A lister reads the lists of a tree, and keeps its first error.
type lister struct {
	nodes merkle.Nodes
	err   error
}

// entries returns those of a list, through its pages.
func (l *lister) entries(list merkle.ID) (all []merkle.Entry) {
	if l.err != nil {
		return nil
	}
	var n *merkle.Node
	n, l.err = l.nodes.Node(list)
	if l.err != nil {
		return nil
	} else if n.Height == 0 {
		return n.Entries
	}
	for _, page := range n.Entries {
		all = append(all, l.entries(page.ID)...)
	}
	return all
}

// readContents is for a stored tree, whose form was checked when it arrived.
func readContents(nodes merkle.Nodes, root merkle.ID) (*contents, error) {
	c, l := new(contents), lister{nodes: nodes}
	for _, top := range l.entries(root) {
		list := l.entries(top.ID)
		if top.Kind == merkle.KindFiles {
			c.files = list
			continue
		}
		for _, set := range list {
			c.sets = append(c.sets, set.Key)
			for _, layer := range l.entries(set.ID) {
				for _, t := range l.entries(layer.ID) {
					if len(list) > 1 {
						t.Key = set.Key + ":" + t.Key
					}
					c.tensors = append(c.tensors, t)
				}
			}
		}
	}
	slices.SortFunc(c.tensors, func(a, b merkle.Entry) int { return values.CompareNames(a.Key, b.Key) })
	if l.err != nil || len(c.tensors) > summedTensors {
		return c, l.err
	}
	rows, err := readTensors(nodes, c.tensors)
	dtypes := map[string]bool{}
	for _, t := range rows {
		n, _ := values.Count(t.Shape)
		c.Parameters, dtypes[t.DType] = c.Parameters+n, true
	}
	c.DTypes = strings.Join(slices.Sorted(maps.Keys(dtypes)), ", ")
	return c, err
}

func readTensors(nodes merkle.Nodes, entries []merkle.Entry) (rows []tensorRow, _ error) {
	for _, e := range entries {
		t, err := merkle.LoadTensor(nodes, e.ID)
		if err != nil {
			return nil, err
		}
		rows = append(rows, tensorRow{e.Key, t})
	}
	return rows, nil
}

func readFiles(nodes merkle.Nodes, entries []merkle.Entry) (rows []fileRow, _ error) {
	for _, e := range entries {
		n, err := nodes.Node(e.ID)
		if err != nil {
			return nil, err
		} else if len(n.Head) != len(merkle.ID{}) {
			return nil, fmt.Errorf("file %q has no SHA-256: %w", e.Key, merkle.ErrInvalid)
		}
		rows = append(rows, fileRow{e.Key, e.Size, merkle.ID(n.Head)})
	}
	return rows, nil
}
