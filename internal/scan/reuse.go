package scan

import (
	"slices"

	"mstore/merkle"
)

// Reuse tells the Listing how its files were cut and hashed when they stood among other
// files. Scan then reads only those in which it now finds other tensors, such as the data of
// an ONNX model that was absent then. It returns the size of those.
func (l *Listing) Reuse(earlier map[string]*merkle.File) (toRead int64) {
	for i := range l.files {
		f := &l.files[i]
		if tree := earlier[f.Name]; tree != nil && f.hasLayoutOf(tree) {
			f.hashed = tree
		} else {
			toRead += f.Size
		}
	}
	return toRead
}

// hasLayoutOf reports whether tree has the file's tensors in the same places. All cuts follow from those.
func (f *input) hasLayoutOf(tree *merkle.File) bool {
	var offset int64
	left := f.Tensors
	for _, p := range tree.Layout {
		t := p.Tensor
		if t == nil {
			offset += int64(p.Chunk.Size)
			continue
		}
		if len(left) == 0 {
			return false
		}
		want := left[0]
		if want.Offset != offset || want.Size != t.Size || want.DType != t.DType || !slices.Equal(want.Shape, t.Shape) {
			return false
		}
		offset, left = offset+t.Size, left[1:]
	}
	return len(left) == 0
}

// takeHashed fills in what run would have found.
func (f *fileScan) takeHashed() {
	f.sum = f.hashed.SHA256
	for i, p := range f.hashed.Layout {
		f.layout = append(f.layout, &f.hashed.Layout[i])
		if p.Tensor != nil {
			f.tensors = append(f.tensors, &Tensor{tree: p.Tensor})
		}
	}
}
