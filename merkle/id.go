// Package merkle defines the identity of a model version: a tree of SHA-256
// hashes over its files, weight sets, layers, tensors and chunks.
//
// [Build] turns a [Version] into nodes, [Load] turns nodes back into a Version,
// [Compare] finds where two trees differ without visiting what they share, and
// [Prove] shows that one tensor or chunk belongs to a root.
// The package opens no files: to keep a tree, store each [Node.Encode] under its ID, and
// implement [Nodes] with [DecodeNode]. docs/tree.md specifies every byte.
package merkle

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"hash"

	sha256 "github.com/minio/sha256-simd"
)

// An ID is a SHA-256 digest. It names a chunk, a node or a whole file.
//
// A chunk's ID is the plain hash of its bytes, so a crafted chunk can have the
// ID of a node. Keep the two in separate tables.
type ID [sha256.Size]byte

// Sum returns the ID of a chunk.
func Sum(data []byte) (id ID) {
	h := NewHash() // without SHA extensions, sha256.Sum256 runs no assembly at all
	h.Write(data)
	h.Sum(id[:0])
	return id
}

// NewHash returns a running SHA-256, for data that is not in memory at once.
func NewHash() hash.Hash { return sha256.New() }

// ParseID reads 64 hex digits.
func ParseID(s string) (ID, error) {
	b, err := hex.DecodeString(s)
	if err != nil || len(b) != len(ID{}) {
		return ID{}, fmt.Errorf("%q is not 64 hex digits", s)
	}
	return ID(b), nil
}

// String returns all 64 digits, in lower case.
func (id ID) String() string { return hex.EncodeToString(id[:]) }

// Short returns the first 12 digits, for people to read.
func (id ID) Short() string { return hex.EncodeToString(id[:6]) }

// IsZero reports whether id is the zero value, which names nothing.
func (id ID) IsZero() bool { return id == ID{} }

// Compare orders IDs bytewise.
func (id ID) Compare(other ID) int { return bytes.Compare(id[:], other[:]) }

// MarshalText implements [encoding.TextMarshaler].
func (id ID) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, id[:]), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (id *ID) UnmarshalText(text []byte) (err error) {
	*id, err = ParseID(string(text))
	return err
}
