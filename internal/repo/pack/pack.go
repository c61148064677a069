// Package pack is the format of packs: immutable files of objects that end in a table
// of their own contents. docs/format.md specifies them byte by byte.
package pack

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"math/bits"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/chunk/predict"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/varbuf"
	"mstore/merkle"
)

// Dir is the backend folder that holds packs.
const Dir = "packs"

const (
	footerSize = 8 // the table's length and checksum
	maxTable   = 64 << 20
	maxStored  = 2 * merkle.MaxChunkSize
	maxNeeds   = predict.MaxBases + 1
)

// An Owner is the random number of one writer. It begins the names of its packs.
type Owner [8]byte

func (o Owner) String() string { return hex.EncodeToString(o[:]) }

// A Name is an Owner followed by eight random bytes. It is never reused.
type Name [16]byte

// ParseName reads a pack's file name, and reports whether it is one.
func ParseName(s string) (Name, bool) {
	b, err := hex.DecodeString(s)
	if err != nil || len(b) != len(Name{}) {
		return Name{}, false
	}
	return Name(b), Name(b).String() == s
}

func (n Name) String() string { return hex.EncodeToString(n[:]) }

// Compare orders names as their text does.
func (n Name) Compare(other Name) int { return bytes.Compare(n[:], other[:]) }

// Path returns the pack's name in its backend.
func (n Name) Path() string { return Dir + "/" + n.String() }

// Owner returns the writer that made the pack.
func (n Name) Owner() Owner { return Owner(n[:len(Owner{})]) }

// MarshalText implements [encoding.TextMarshaler].
func (n Name) MarshalText() ([]byte, error) { return []byte(n.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (n *Name) UnmarshalText(text []byte) error {
	var ok bool
	*n, ok = ParseName(string(text))
	if !ok {
		return fmt.Errorf("%q is not the name of a pack", text)
	}
	return nil
}

// A Kind says what an object is. Each kind has its own space of IDs.
type Kind uint8

// The kinds of object.
const (
	Chunk  Kind = iota // a codec payload, under the ID of the plain bytes
	Node               // a Merkle node
	Sketch             // a tensor's sketch, under the tensor's ID
)

func (k Kind) String() string { return [...]string{"chunk", "node", "sketch"}[k] }

// A Key names an object.
type Key struct {
	Kind Kind
	ID   merkle.ID
}

// ChunkKey returns the key of a chunk.
func ChunkKey(id merkle.ID) Key { return Key{Chunk, id} }

// NodeKey returns the key of a node.
func NodeKey(id merkle.ID) Key { return Key{Node, id} }

// SketchKey returns the key of a tensor's sketch.
func SketchKey(tensor merkle.ID) Key { return Key{Sketch, tensor} }

// An Entry describes one stored copy of an object.
type Entry struct {
	Key
	Offset int64 // follows from the entries before it, and is not stored
	Stored int   // bytes in the pack
	CRC    uint32

	chunk.Coding // of a chunk only
}

// ChunkEntry describes a payload of the chunk id. See [chunk.CodingOf] for needs.
func ChunkEntry(id merkle.ID, plain codec.Chunk, payload []byte, needs ...chunk.Need) Entry {
	return Entry{Key: ChunkKey(id), Stored: len(payload), Coding: chunk.CodingOf(plain, payload, needs...)}
}

// AsNeed returns the copy as something to code against.
func (e *Entry) AsNeed() chunk.Need { return chunk.Need{ID: e.ID, Depth: e.Depth} }

// Work returns what the copy adds to the work of a restore.
func (e *Entry) Work() int { return e.Coding.Work(e.Stored) }

// A Place is one copy in a pack or, with offset 0, all of the pack.
type Place struct {
	Pack   Name
	Offset int64
}

// WholePack reports whether the place is all of its pack.
func (p Place) WholePack() bool { return p.Offset == 0 }

// Checksum returns the CRC-32C of data.
func Checksum(data []byte) uint32 { return crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)) }

// AppendFields encodes what follows the key in a table entry.
func (e *Entry) AppendFields(b []byte) []byte {
	b = binary.LittleEndian.AppendUint32(binary.AppendUvarint(b, uint64(e.Stored)), e.CRC)
	if e.Kind == Chunk {
		b = binary.AppendUvarint(b, uint64(e.Size))
		b = append(b, byte(e.Type), byte(e.Method), e.Depth, e.Skip)
		b = binary.AppendUvarint(b, uint64(len(e.Needs)))
		for _, need := range e.Needs {
			b = ChunkKey(need).appendTo(b)
		}
	}
	return b
}

// ReadFields decodes the result of AppendFields. e.Key must be set.
func (e *Entry) ReadFields(r *varbuf.Reader) {
	e.Stored, e.CRC = int(r.Uint(maxStored)), binary.LittleEndian.Uint32(r.Fixed(4))
	if e.Kind == Chunk {
		e.Size = int(r.Uint(merkle.MaxChunkSize))
		e.Type, e.Method, e.Depth, e.Skip = codec.Type(r.Byte()), codec.Method(r.Byte()), r.Byte(), r.Byte()
		for range r.Uint(maxNeeds) {
			r.Uint(uint64(Chunk)) // the need's kind
			e.Needs = append(e.Needs, merkle.ID(r.Fixed(len(merkle.ID{}))))
		}
	}
}

func (k Key) appendTo(b []byte) []byte { return append(append(b, byte(k.Kind)), k.ID[:]...) }

func readKey(r *varbuf.Reader) Key {
	return Key{Kind(r.Uint(uint64(Sketch))), merkle.ID(r.Fixed(len(merkle.ID{})))}
}

// tableChecksum also covers the pack's name, so a pack under another's name is damage. From version 2
// on it covers the version too, so the first release reads nothing from such a pack, and so marks nothing in it.
func tableChecksum(name Name, v Version, table []byte) uint32 {
	start := name[:]
	if v > 1 {
		start = append(start, byte(v))
	}
	return crc32.Update(Checksum(start), crc32.MakeTable(crc32.Castagnoli), table)
}

// Version returns that of the packs which a copy belongs in.
func (e *Entry) Version() Version { return Version(chunk.FormatOf(e.Method)) }

func corrupt(name Name, why string) error {
	return fault.Errorf(fault.ErrCorrupt, "pack %s %s", name, why)
}

// Footprint returns what the copy adds to a pack, with its entry in the table.
func (e *Entry) Footprint() int64 { return Footprint(e.Kind, e.Stored, e.Size, len(e.Needs)) }

// Footprint is [Entry.Footprint] for a caller that keeps its copies in less memory.
func Footprint(k Kind, stored, size, needs int) int64 {
	const key, crc, coding = 1 + len(merkle.ID{}), 4, 4
	varint := func(n int) int { return (bits.Len(uint(n)|1) + 6) / 7 }
	bytes := stored + key + varint(stored) + crc
	if k == Chunk {
		bytes += varint(size) + coding + varint(needs) + needs*key
	}
	return int64(bytes)
}

// Overhead is the size of a pack with nothing in it.
const Overhead = int64(headerSize + footerSize)
