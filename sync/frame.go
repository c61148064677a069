package sync

import (
	"cmp"
	"context"
	"encoding/binary"
	"io"
	"math"
	"slices"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/chunk/predict"
	"mstore/internal/chunk/sketch"
	"mstore/internal/lib/varbuf"
	"mstore/internal/net/wire"
	"mstore/merkle"
)

// A dataFrame is a chunk, as it travels.
type dataFrame struct {
	chunk.Encoded
	first tensorStart
	// relative is what the receiver may keep the chunk as a delta against, if it comes alone.
	relative relativeChunk
	after    frameRun // what the frames before it have carried, so that it need not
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
	hasOtherBases
	hasRelative
)

// A frameRun is what the frames of a run may refer back to.
type frameRun struct {
	recipe     *chunk.Encoded // the last
	otherBases []merkle.ID    // of the last frame that had any
}

// add makes c the run's next frame.
func (r *frameRun) add(c *dataFrame) {
	c.after = *r
	r.recipe = cmp.Or(c.Recipe, r.recipe)
	if len(c.OtherBases) > 0 {
		r.otherBases = c.OtherBases
	}
}

// setNeeds makes c a predicted chunk. Nothing may change the arguments afterwards.
func (c *dataFrame) setNeeds(bases []merkle.ID, recipe *chunk.Encoded) {
	c.Base, c.OtherBases, c.Recipe = bases[0], bases[1:], recipe
}

func (c *dataFrame) repeatsRecipe() bool {
	return c.after.recipe != nil && c.after.recipe.ID == c.Recipe.ID
}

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
		if !c.repeatsRecipe() {
			b = varbuf.AppendString(binary.AppendUvarint(b, uint64(c.Recipe.Size)), c.Recipe.Payload)
			b[flags] |= hasRecipe
		}
	}
	if len(c.OtherBases) > 0 {
		b = c.appendOtherBases(b)
		b[flags] |= hasOtherBases
	}
	if !c.relative.tensor.IsZero() {
		b = binary.AppendUvarint(append(b, c.relative.tensor[:]...), uint64(c.relative.index))
		b[flags] |= hasRelative
	}
	return binary.AppendUvarint(b, uint64(len(c.Payload)))
}

// appendOtherBases writes each as its place, from 1, in the run's last list, or else as 0 and its ID.
// All chunks of a transposed matrix have the same bases.
func (c *dataFrame) appendOtherBases(b []byte) []byte {
	b = binary.AppendUvarint(b, uint64(len(c.OtherBases)))
	for _, id := range c.OtherBases {
		place := slices.Index(c.after.otherBases, id) + 1
		b = binary.AppendUvarint(b, uint64(place))
		if place == 0 {
			b = append(b, id[:]...)
		}
	}
	return b
}

// frameSize returns what the chunk takes on the wire.
func (c *dataFrame) frameSize() int64 {
	n := len(c.appendHead(nil)) + len(c.Payload)
	return int64(1 + len(binary.AppendUvarint(nil, uint64(n))) + n)
}

const idSize = len(merkle.ID{})

// parse decodes the next frame of a run. The payload refers to the frame.
func (c *dataFrame) parse(frame []byte, run frameRun) bool {
	r := varbuf.NewReader(frame)
	flags := r.Uint(hasBase | hasFirst | namesRecipe | hasRecipe | hasOtherBases | hasRelative)
	*c = dataFrame{after: run}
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
		if flags&hasRecipe != 0 {
			c.Recipe = &chunk.Encoded{Chunk: merkle.Chunk{ID: id, Size: int(r.Uint(merkle.MaxChunkSize))}}
			c.Recipe.Payload = slices.Clone(r.String(codec.MaxEncodedLen(c.Recipe.Size)))
		} else if run.recipe != nil && run.recipe.ID == id {
			c.Recipe = run.recipe
		}
	}
	if flags&hasOtherBases != 0 {
		c.OtherBases = make([]merkle.ID, r.Uint(predict.MaxBases-1))
	}
	for i := range c.OtherBases {
		// A place beyond the list leaves the zero ID, which nobody holds, so the chunk is rejected and sent again.
		place := int(r.Uint(predict.MaxBases - 1))
		if place == 0 {
			c.OtherBases[i] = merkle.ID(r.Fixed(idSize))
		} else if place <= len(run.otherBases) {
			c.OtherBases[i] = run.otherBases[place-1]
		}
	}
	if flags&hasRelative != 0 {
		c.relative = relativeChunk{merkle.ID(r.Fixed(idSize)), int(r.Uint(math.MaxInt32))}
	}
	c.Payload = r.String(codec.MaxEncodedLen(c.Size))
	if len(c.OtherBases) > 0 && !chunk.Derived(codec.MethodOf(c.Payload)) {
		return false
	}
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
		var run frameRun
		for {
			frame, err := r.Data()
			if err == io.EOF { //nolint:errorlint // a wrapped EOF is a broken link
				return nil
			}
			if err == nil && c.parse(frame, run) {
				run.add(&c)
				err = emit(&c)
			}
			if err != nil {
				return err
			}
		}
	}
}
