package container

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"mstore/internal/scan/onnx"
)

// readONNX returns the tensors in a model's own file, and keeps the others for placeExternal.
func (e *entry) readONNX(r *reader) (file File, err error) {
	tensors, err := onnx.Tensors(r, r.size)
	if err != nil {
		return file, err
	}
	var external []onnx.Tensor
	for _, t := range tensors {
		switch {
		case !validName(t.Name):
			return File{}, errBadName(t.Name)
		case t.Location == "":
			file.Tensors = append(file.Tensors, tensorOf(t.Tensor))
		default:
			external = append(external, t)
		}
	}
	e.model, e.external = e, external
	return file, nil
}

// placeExternal gives an ONNX model's external tensors to the files that hold them.
// A file that holds tensors already, its own or another model's, gets none.
func (e *entry) placeExternal(byPath map[string]*entry) {
	byFile := map[*entry][]Tensor{}
	for _, t := range e.external {
		data := byPath[shardPath(path.Dir(e.Path), strings.ReplaceAll(t.Location, `\`, "/"))]
		if data == nil || t.Size > data.Size-t.Offset {
			e.absentTensors++
		} else if data.mayHoldExternal() {
			byFile[data] = append(byFile[data], tensorOf(t.Tensor))
		}
	}
	e.external = nil
	for data, tensors := range byFile {
		data.model, data.file = e, File{Format: formatONNX, Tensors: withoutOverlaps(tensors)}
		e.file.Note = ""
	}
}

func (e *entry) mayHoldExternal() bool {
	return len(e.file.Tensors) == 0 && e.model == nil && e.index == nil && e.damage == nil
}

// withoutOverlaps sorts tensors, ties those that are the same, and drops any that starts inside the one before.
func withoutOverlaps(tensors []Tensor) (kept []Tensor) {
	slices.SortFunc(tensors, func(a, b Tensor) int {
		return cmp.Or(cmp.Compare(a.Offset, b.Offset), cmp.Compare(a.Size, b.Size), cmp.Compare(a.Names[0], b.Names[0]))
	})
	kept = append(kept, tensors[0])
	for _, t := range tensors[1:] {
		switch last := &kept[len(kept)-1]; {
		case t.Offset >= last.Offset+last.Size:
			kept = append(kept, t)
		case t.Offset == last.Offset && t.DType == last.DType && slices.Equal(t.Shape, last.Shape):
			last.Names = append(last.Names, t.Names[0])
		}
	}
	return kept
}
