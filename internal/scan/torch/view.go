package torch

import (
	"math"
	"math/bits"
	"slices"

	"mstore/internal/scan/pickle"
)

// storageRef is a persistent ID that names a storage.
type storageRef struct {
	key   string
	dtype dtype
	count int64 // elements
	whole bool  // false for a window on the storage, as PyTorch before 0.4 wrote
}

func parseStorageRef(v pickle.Value) (ref storageRef, ok bool) {
	p, ok := v.(*pickle.Persistent)
	if !ok {
		return ref, false
	}
	id := pickle.Items(p.ID)
	if len(id) < 5 || id[0] != pickle.String("storage") {
		return ref, false
	}
	key, keyOK := id[2].(pickle.String)
	count, countOK := natural(id[4])
	ref = storageRef{key: string(key), dtype: dtypeOfStorage(id[1]), count: count}
	ref.whole = len(id) == 5 || id[5] == pickle.Opaque{}
	return ref, keyOK && countOK && len(key) <= maxKey
}

// view is one named use of a storage.
type view struct {
	name  string
	key   string
	dtype dtype
	// regular says that the view's values are exactly size bytes at offset in the
	// storage, in row-major order. Otherwise the fields below mean nothing.
	regular      bool
	shape        []uint64
	offset, size int64
}

// parseView reads a call of one of the functions that make a tensor of a
// storage. They all begin with the storage, an offset, a shape and strides.
func parseView(function string, args []pickle.Value) (v view, ok bool) {
	if len(args) < 4 {
		return v, false
	}
	ref, refOK := parseStorageRef(args[0])
	offset, offsetOK := natural(args[1])
	shape, shapeOK := naturals(args[2])
	strides, stridesOK := naturals(args[3])
	if !refOK || !offsetOK || !shapeOK || !stridesOK || len(shape) != len(strides) {
		return v, false
	}
	v = view{key: ref.key, dtype: ref.dtype, shape: shape}
	flags := 6 // where the conjugate and negative bits are, which change what the bytes mean
	if function == "_rebuild_tensor_v3" {
		if len(args) < 7 {
			return v, false
		}
		v.dtype, flags = dtypeOf(args[6]), 7
	}
	if v.dtype.size == 0 {
		return v, true
	}
	if slices.Contains(shape, 0) {
		v.regular = true
		return v, true
	}
	count, contiguous := rowMajorCount(shape, strides)
	size, sizeOK := multiply(count, uint64(v.dtype.size))
	start, startOK := multiply(uint64(offset), uint64(v.dtype.size))
	v.offset, v.size = int64(start), int64(size)
	v.regular = contiguous && sizeOK && startOK && ref.whole && !hasFlags(args, flags)
	return v, true
}

func hasFlags(args []pickle.Value, at int) bool {
	if at >= len(args) {
		return false
	}
	flags, ok := args[at].(*pickle.Dict)
	return ok && len(flags.Entries) > 0
}

// rowMajorCount returns the number of elements if the strides lay them out
// densely in row-major order. The stride of a dimension of 1 is never used.
func rowMajorCount(shape, strides []uint64) (count uint64, ok bool) {
	count = 1
	for i, dim := range slices.Backward(shape) {
		if dim != 1 && strides[i] != count {
			return 0, false
		}
		count, ok = multiply(count, dim)
		if !ok {
			return 0, false
		}
	}
	return count, true
}

// multiply returns a*b and whether that fits an int64.
func multiply(a, b uint64) (uint64, bool) {
	carry, product := bits.Mul64(a, b)
	return product, carry == 0 && product <= math.MaxInt64
}

func natural(v pickle.Value) (int64, bool) {
	n, ok := v.(pickle.Int)
	return int64(n), ok && n >= 0
}

// naturals reads a tuple or a torch.Size of at most maxRank numbers.
func naturals(v pickle.Value) ([]uint64, bool) {
	if size, ok := v.(*pickle.Object); ok && size.Func == (pickle.Global{Module: "torch", Name: "Size"}) {
		if args := pickle.Items(size.Args); len(args) == 1 {
			v = args[0]
		}
	}
	seq, ok := v.(*pickle.Seq)
	if !ok || len(seq.Items) > maxRank {
		return nil, false
	}
	numbers := make([]uint64, len(seq.Items))
	for i, item := range seq.Items {
		n, ok := natural(item)
		if !ok {
			return nil, false
		}
		numbers[i] = uint64(n)
	}
	return numbers, true
}
