package torch

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"mstore/internal/scan/pickle"
)

// storageSuffix marks a tensor that is a whole storage and not the view that
// gave it its name, so that the two are never taken for each other.
const storageSuffix = "#storage"

// storage is where one storage's bytes lie in the file.
type storage struct {
	offset, size int64
	compressed   bool
}

// builder gathers the tensors of one file, which may hold many pickles.
type builder struct {
	tensors          []Tensor
	uses             map[string]int // by name: 1, or the last number put after it
	views, viewBytes int
	compressed       int // storages that are left as plain bytes, by reason
	unnamed          int
}

// count charges a view's name and shape against the file's limits.
func (b *builder) count(name string, shape []uint64) error {
	b.views++
	b.viewBytes += len(name) + 8*len(shape)
	if b.views > maxViews || b.viewBytes > maxViewBytes {
		return fmt.Errorf("over %d tensors, or over %d bytes of names and shapes", maxViews, maxViewBytes)
	}
	return nil
}

// add makes tensors of the views under root.
func (b *builder) add(root pickle.Value, prefix string, storages map[string]storage, bigEndian bool) error {
	views, err := b.findViews(root, prefix)
	if err != nil {
		return err
	}
	var keys []string
	byKey := make(map[string][]*view)
	for i := range views {
		v := &views[i]
		if byKey[v.key] == nil {
			keys = append(keys, v.key)
		}
		byKey[v.key] = append(byKey[v.key], v)
	}
	for _, key := range keys {
		switch s, ok := storages[key]; {
		case !ok:
			return fmt.Errorf("the storage of tensor %.200q is missing", byKey[key][0].name)
		case s.compressed:
			b.compressed++
		default:
			b.addStorage(s, byKey[key], bigEndian)
		}
	}
	b.unnamed += len(storages) - len(keys)
	return nil
}

// addStorage makes a tensor of each distinct view if they partition part of the
// storage, and otherwise one flat tensor of it all.
func (b *builder) addStorage(s storage, views []*view, bigEndian bool) {
	sorted := slices.Clone(views)
	slices.SortStableFunc(sorted, compareViews)
	if !separable(sorted, s.size) {
		b.addFlat(s, views, bigEndian)
		return
	}
	for _, v := range views {
		v.name = b.unique(v.name)
	}
	for i, v := range sorted {
		if i == 0 || compareViews(sorted[i-1], v) != 0 {
			t := Tensor{Offset: s.offset + v.offset, Size: v.size}
			t.DType, t.Shape = v.dtype.describe(slices.Clone(v.shape), bigEndian)
			b.tensors = append(b.tensors, t)
		}
		t := &b.tensors[len(b.tensors)-1]
		t.Names = append(t.Names, v.name)
	}
}

func compareViews(a, b *view) int {
	return cmp.Or(cmp.Compare(a.offset, b.offset), cmp.Compare(a.size, b.size),
		cmp.Compare(a.dtype.name, b.dtype.name), slices.Compare(a.shape, b.shape))
}

// separable reports whether sorted views are all regular, inside their storage,
// and pairwise identical or disjoint.
func separable(sorted []*view, size int64) bool {
	var end int64
	for i, v := range sorted {
		if !v.regular || v.size > size-v.offset || v.offset < end && compareViews(sorted[i-1], v) != 0 {
			return false
		}
		end = v.offset + v.size
	}
	return true
}

func (b *builder) addFlat(s storage, views []*view, bigEndian bool) {
	d := views[0].dtype
	if d.size == 0 || s.size%d.size != 0 || slices.ContainsFunc(views, func(v *view) bool { return v.dtype != d }) {
		d = rawBytes()
	}
	t := Tensor{Offset: s.offset, Size: s.size}
	t.DType, t.Shape = d.describe([]uint64{uint64(s.size / d.size)}, bigEndian)
	for _, v := range views {
		t.Names = append(t.Names, b.unique(v.name+storageSuffix))
	}
	b.tensors = append(b.tensors, t)
}

// unique returns name, or if that is taken the first free one of name~2, name~3...
func (b *builder) unique(name string) string {
	if b.uses == nil {
		b.uses = make(map[string]int)
	}
	free := name
	for b.uses[free] > 0 {
		b.uses[name]++
		free = name + "~" + strconv.Itoa(b.uses[name])
	}
	b.uses[free] = 1
	return free
}

func (b *builder) finish() *File {
	for _, t := range b.tensors {
		slices.Sort(t.Names)
	}
	slices.SortFunc(b.tensors, func(a, b Tensor) int {
		return cmp.Or(cmp.Compare(a.Offset, b.Offset), cmp.Compare(a.Size, b.Size), cmp.Compare(a.Names[0], b.Names[0]))
	})
	f := &File{Tensors: b.tensors}
	switch {
	case b.compressed > 0:
		f.Note = fmt.Sprintf("zipped with compression (%d of its storages)", b.compressed)
	case b.unnamed > 0:
		f.Note = fmt.Sprintf("no tensor was found for %d of its storages", b.unnamed)
	}
	return f
}
