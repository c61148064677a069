package merkle

import "iter"

// A Version is the whole content of a tree, laid out for use.
type Version struct {
	Root  ID
	Sets  []Set  // by name
	Files []File // by path

	Scheme int // by which its files were parsed; zero means [Scheme]
}

// A Set is the tensors that load together: one file, or the shards of one.
type Set struct {
	Name    string
	Digest  ID      // the weights digest, which sharding and headers do not affect
	Tensors []Named // by layer, then by name
}

// Named is a tensor under one of its names.
type Named struct {
	Name string
	*Tensor
}

// A Tensor has no name, so that renamed and tied tensors share an ID.
type Tensor struct {
	ID     ID
	DType  string
	Shape  []uint64
	Size   int64
	Chunks []Chunk // cut every [ChunkSize] bytes
}

// A Chunk is the unit that is stored and sent.
type Chunk struct {
	ID   ID
	Size int
}

// A File is the concatenation of its Layout.
type File struct {
	Path   string
	Size   int64
	SHA256 ID
	Layout []Piece
}

// A Piece is a whole tensor or, if Tensor is nil, one chunk of other bytes.
type Piece struct {
	Tensor *Tensor
	Chunk  Chunk
}

// Size returns the total size of the version's files.
func (v *Version) Size() (size int64) {
	for _, f := range v.Files {
		size += f.Size
	}
	return size
}

// Chunks yields the file's chunks in order, each with its offset.
func (f *File) Chunks() iter.Seq2[int64, Chunk] {
	return func(yield func(int64, Chunk) bool) {
		var offset int64
		for _, p := range f.Layout {
			chunks := []Chunk{p.Chunk}
			if p.Tensor != nil {
				chunks = p.Tensor.Chunks
			}
			for _, c := range chunks {
				if !yield(offset, c) {
					return
				}
				offset += int64(c.Size)
			}
		}
	}
}
