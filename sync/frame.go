package sync

import (
	"cmp"
	"context"
	"encoding/binary"
	"io"
	"slices"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/chunk/sketch"
	"mstore/internal/lib/varbuf"
	"mstore/internal/net/wire"
	"mstore/merkle"
)

// A dataFrame is a chunk, as it travels.
type dataFrame struct {
	chunk.Encoded
	first         tensorStart
	repeatsRecipe bool // the run's last recipe was the same, so the frame only names it
}

// tensorStart names the tensor that a chunk begins, so that the receiver can sketch
// it while the bytes are at hand. It is zero for any other chunk.
type tensorStart struct {
	tensor merkle.ID
	label  sketch.Label
}

// A chunkStream calls emit for each of its chunks. emit must not keep the chunk.
type chunkStream func(ctx context.Context, emit func(*dataFrame) error) error

// The flags that start a data frame.
const (
	hasBase = 1 << iota
	hasFirst
	namesRecipe
	hasRecipe
)

// appendHead encodes all of the frame but the payload.
func (c *dataFrame) appendHead(b []byte) []byte {
	flags := len(b)
	b = binary.AppendUvarint(append(append(b, 0, byte(c.Type)), c.ID[:]...), uint64(c.Size))
	if !c.Base.IsZero() {
		b = append(b, c.Base[:]...)
		b[flags] |= hasBase
	}
	if !c.first.tensor.IsZero() {
		b = append(b, c.first.tensor[:]...)
		b = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(b, c.first.label.Class), c.first.label.Name)
		b[flags] |= hasFirst
	}
	if c.Recipe != nil {
		b = append(b, c.Recipe.ID[:]...)
		b[flags] |= namesRecipe
		if !c.repeatsRecipe {
			b = varbuf.AppendString(binary.AppendUvarint(b, uint64(c.Recipe.Size)), c.Recipe.Payload)
			b[flags] |= hasRecipe
		}
	}
	return binary.AppendUvarint(b, uint64(len(c.Payload)))
}

// frameSize returns what the chunk takes on the wire.
func (c *dataFrame) frameSize() int64 {
	n := len(c.appendHead(nil)) + len(c.Payload)
	return int64(1 + len(binary.AppendUvarint(nil, uint64(n))) + n)
}

// parse decodes a frame, given the run's last recipe. The payload refers to the frame.
func (c *dataFrame) parse(frame []byte, last *chunk.Encoded) bool {
	const idSize = len(merkle.ID{})
	r := varbuf.NewReader(frame)
	flags := r.Uint(hasBase | hasFirst | namesRecipe | hasRecipe)
	*c = dataFrame{}
	c.Type, c.ID, c.Size = codec.Type(r.Byte()), merkle.ID(r.Fixed(idSize)), int(r.Uint(merkle.MaxChunkSize))
	if flags&hasBase != 0 {
		c.Base = merkle.ID(r.Fixed(idSize))
	}
	if flags&hasFirst != 0 {
		c.first.tensor = merkle.ID(r.Fixed(idSize))
		c.first.label = sketch.Label{Class: binary.BigEndian.Uint64(r.Fixed(8)), Name: binary.BigEndian.Uint64(r.Fixed(8))}
	}
	if flags&namesRecipe != 0 {
		id := merkle.ID(r.Fixed(idSize))
		c.repeatsRecipe = flags&hasRecipe == 0
		if !c.repeatsRecipe {
			c.Recipe = &chunk.Encoded{Chunk: merkle.Chunk{ID: id, Size: int(r.Uint(merkle.MaxChunkSize))}}
			c.Recipe.Payload = slices.Clone(r.String(codec.MaxEncodedLen(c.Recipe.Size)))
		} else if last != nil && last.ID == id {
			c.Recipe = last
		}
	}
	c.Payload = r.String(codec.MaxEncodedLen(c.Size))
	return r.End() == nil && c.Type.Valid() && c.Size > 0 && len(c.Payload) > 0
}

func writeChunks(ctx context.Context, w *wire.Writer, stream chunkStream) error {
	return stream(ctx, func(c *dataFrame) error { return c.write(w) })
}

func (c *dataFrame) write(w *wire.Writer) error { return w.Data(c.appendHead(nil), c.Payload) }

// readChunks passes over frames that make no sense: their chunks are found missing later.
func readChunks(r *wire.Reader) chunkStream {
	return func(_ context.Context, emit func(*dataFrame) error) error {
		var c dataFrame
		var recipe *chunk.Encoded
		for {
			frame, err := r.Data()
			if err == io.EOF { //nolint:errorlint // a wrapped EOF is a broken link
				return nil
			}
			if err == nil && c.parse(frame, recipe) {
				recipe = cmp.Or(c.Recipe, recipe)
				err = emit(&c)
			}
			if err != nil {
				return err
			}
		}
	}
}
