package source

import (
	"mstore/internal/chunk"
	"mstore/internal/lib/fault"
	"mstore/merkle"
)

// A Reader is how plain bytes leave a [Source]. It checks each chunk against the
// ID and the size that its tree gives it. It is safe for concurrent use.
//
//	Chunk     reads one chunk
//	AnyOrder  reads many as fast as it can, for a caller that can write at any offset
//	InOrder   reads many, one after the other
//	Stream    does that for an io.Reader
//	Open      gives a file as an io.ReaderAt
//
// Many readers of ranges share a [Cache] instead.
type Reader struct {
	Source Source
	// Pool, if set, bounds the decoding of all the Readers that share it.
	Pool chunk.Pool
	// Unchecked leaves out the check of IDs, for a caller that hashes a whole file.
	// AnyOrder ignores it.
	Unchecked bool
}

// Chunk returns the bytes of one chunk. It takes buf over. own is the calling
// goroutine's Scratch, which is used unless there is a Pool.
func (r Reader) Chunk(own *chunk.Scratch, c merkle.Chunk, buf []byte) ([]byte, error) {
	read := r.Source.Read
	if r.Unchecked {
		read = r.Source.ReadUnchecked
	}
	decode := func(s *chunk.Scratch) error {
		plain, err := read(s, c.ID, buf)
		buf = plain.Data
		if err == nil && len(buf) != c.Size {
			return fault.Errorf(fault.ErrCorrupt, "the tree gives chunk %s %d bytes, and it has %d", c.ID.Short(), c.Size, len(buf))
		}
		return err
	}
	var err error
	if r.Pool == nil {
		err = decode(own)
	} else {
		err = r.Pool.With(decode)
	}
	return buf, err
}
