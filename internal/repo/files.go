package repo

import (
	"fmt"
	"iter"
	"sort"

	"mstore/internal/repo/index"
	"mstore/merkle"
)

// This file reads single files of a version, and only the nodes that lead to them.

// A File is an entry in a version's list of files.
type File struct {
	Path   string
	Size   int64
	SHA256 merkle.ID
	Node   merkle.ID
}

// Files yields a version's files in the order of their paths, from the first that is not below start.
func (v *View) Files(root merkle.ID, start string) iter.Seq2[File, error] {
	return func(yield func(File, error) bool) {
		if _, err := v.walkFiles(root, start, yield); err != nil {
			yield(File{}, err)
		}
	}
}

func (v *View) walkFiles(id merkle.ID, start string, yield func(File, error) bool) (more bool, err error) {
	n, err := v.Node(id)
	if err != nil {
		return false, err
	}
	first := sort.Search(len(n.Entries), func(i int) bool { return n.Entries[i].Key >= start })
	if n.Kind == merkle.KindVersion {
		first = 0
	} else if n.Height > 0 {
		first = max(0, first-1) // a page goes by its first path
	}
	for _, e := range n.Entries[first:] {
		more = true
		switch e.Kind {
		case merkle.KindFiles:
			more, err = v.walkFiles(e.ID, start, yield)
		case merkle.KindFile:
			var f File
			f, err = v.file(e.Key, e.ID)
			if err == nil {
				more = yield(f, nil)
			}
		}
		if !more || err != nil {
			return false, err
		}
	}
	return true, nil
}

func (v *View) file(path string, id merkle.ID) (File, error) {
	n, err := v.Node(id)
	if err != nil {
		return File{}, err
	}
	if n.Kind != merkle.KindFile || len(n.Head) != len(merkle.ID{}) {
		return File{}, fmt.Errorf("node %s is not a file's: %w", id.Short(), merkle.ErrInvalid)
	}
	return File{path, n.Size(), merkle.ID(n.Head), id}, nil
}

// FileAt returns a version's first file whose path is not below path, and whether it is at path.
func (v *View) FileAt(root merkle.ID, path string) (File, bool, error) {
	for f, err := range v.Files(root, path) {
		return f, err == nil && f.Path == path, err
	}
	return File{}, false, nil
}

// fileNode returns the node of a file with this SHA-256, or the zero ID.
func (v *View) fileNode(sum merkle.ID) (id merkle.ID, err error) {
	err = v.repo.withIndex(v.ctx, func(x *index.Index) (err error) {
		id, err = x.FileNode(sum)
		return err
	})
	return id, err
}

// FileWith returns a file, with no path, whose tree claims this SHA-256. The
// store may lack some of its chunks.
func (v *View) FileWith(sum merkle.ID) (f File, ok bool, err error) {
	id, err := v.fileNode(sum)
	if err != nil || id.IsZero() {
		return f, false, err
	}
	f, err = v.file("", id)
	ok, err = present(err)
	return f, ok, err
}

// ChunksOf returns the chunks of a file whose tree claims this SHA-256, or none if no such tree can be read.
func (v *View) ChunksOf(sum merkle.ID) []merkle.Chunk {
	f, ok, _ := v.FileWith(sum)
	if !ok {
		return nil
	}
	chunks, _, err := v.Span(f, 0, f.Size)
	if err != nil {
		return nil
	}
	return chunks
}

// Span returns the chunks that hold a file's bytes from offset up to end, and where the first of them starts.
func (v *View) Span(f File, offset, end int64) (chunks []merkle.Chunk, start int64, err error) {
	var walk func(id merkle.ID, at int64) error
	walk = func(id merkle.ID, at int64) error {
		n, err := v.Node(id)
		if err != nil {
			return err
		}
		for _, e := range n.Entries {
			switch {
			case max(at, offset) >= min(at+e.Size, end):
			case e.Kind != merkle.KindChunk:
				if err := walk(e.ID, at); err != nil {
					return err
				}
			default:
				if chunks == nil {
					start = at
				}
				chunks = append(chunks, merkle.Chunk{ID: e.ID, Size: int(e.Size)})
			}
			at += e.Size
		}
		return nil
	}
	err = walk(f.Node, 0)
	return chunks, start, err
}

// TensorsIn returns the tensors of a version's file in order, or none if it has no such file.
func (v *View) TensorsIn(root merkle.ID, path string) ([]merkle.ID, error) {
	f, ok, err := v.FileAt(root, path)
	if !ok {
		return nil, err
	}
	return v.appendTensors(nil, f.Node)
}

func (v *View) appendTensors(tensors []merkle.ID, file merkle.ID) ([]merkle.ID, error) {
	n, err := v.Node(file)
	if err != nil {
		return nil, err
	}
	for _, e := range n.Entries {
		switch e.Kind {
		case merkle.KindTensor:
			tensors = append(tensors, e.ID)
		case merkle.KindFile:
			if tensors, err = v.appendTensors(tensors, e.ID); err != nil {
				return nil, err
			}
		}
	}
	return tensors, nil
}
