package sync

import (
	"mstore/internal/chunk/codec"
	"mstore/internal/repo"
	"mstore/internal/repo/catalog"
	"mstore/merkle"
)

// The messages of protocol 1, as docs/protocol.md lists them. A field keeps its
// number for good; a peer ignores numbers that it does not know.

type none struct{}

// An offer is a version as its sender names it.
type offer struct {
	Root  merkle.ID     `cbor:"1,keyasint"`
	Name  string        `cbor:"2,keyasint"`
	Tags  []string      `cbor:"3,keyasint,omitempty"`
	Size  int64         `cbor:"4,keyasint"`
	About catalog.About `cbor:"5,keyasint"`

	// These only describe the sender's version. A receiver passes over them.
	Protected []string  `cbor:"6,keyasint,omitempty"`
	SlimOf    merkle.ID `cbor:"7,keyasint,omitzero"`
}

type resolveRequest struct {
	Ref string `cbor:"1,keyasint"`
}

type greetRequest struct {
	Root  merkle.ID `cbor:"1,keyasint"`
	Name  string    `cbor:"2,keyasint"`
	Tags  []string  `cbor:"3,keyasint,omitempty"`
	Force bool      `cbor:"4,keyasint,omitempty"`
	Base  merkle.ID `cbor:"5,keyasint,omitzero"` // a root to name first, if the receiver holds it
}

type greetReply struct {
	HasRoot bool           `cbor:"1,keyasint,omitempty"`
	Roots   []merkle.ID    `cbor:"2,keyasint,omitempty"` // the likeliest bases first
	Methods []codec.Method `cbor:"3,keyasint,omitempty"` // that it decodes
	Scheme  int            `cbor:"4,keyasint,omitempty"` // the newest that it takes; absent for the first
	Cached  bool           `cbor:"5,keyasint,omitempty"` // resolving the name would fetch from an upstream
}

type idList struct {
	IDs []merkle.ID `cbor:"1,keyasint,omitempty"`
}

type blobList struct {
	Blobs [][]byte `cbor:"1,keyasint,omitempty"`
}

type holdsRequest struct {
	Nodes  []merkle.ID `cbor:"1,keyasint,omitempty"`
	Chunks []merkle.ID `cbor:"2,keyasint,omitempty"`
	Files  []merkle.ID `cbor:"3,keyasint,omitempty"` // by the SHA-256 of their contents

	Model   string       `cbor:"4,keyasint,omitempty"` // whose versions to search first for the files
	Origins []fileOrigin `cbor:"5,keyasint,omitempty"` // none, or one for each file
}

// A fileOrigin is the version that a file is thought to come from, as in a [repo.FileQuery].
type fileOrigin struct {
	Model       string    `cbor:"1,keyasint,omitempty"`
	Root        merkle.ID `cbor:"2,keyasint,omitzero"`
	Replaceable bool      `cbor:"3,keyasint,omitempty"`
}

type holdsReply struct {
	Held []bool `cbor:"1,keyasint,omitempty"` // for the nodes, then the chunks, then the files
	// Statuses has one for each file. A server that leaves it out has read none of them back.
	Statuses []repo.FileStatus `cbor:"2,keyasint,omitempty"`
}

type surveyRequest struct {
	Roots   []merkle.ID    `cbor:"1,keyasint,omitempty"` // the receiver's
	Tensors []tensorRef    `cbor:"2,keyasint,omitempty"`
	Methods []codec.Method `cbor:"3,keyasint,omitempty"` // the receiver's, if it takes derived copies
}

type tensorRef struct {
	ID   merkle.ID `cbor:"1,keyasint"`
	Set  string    `cbor:"2,keyasint"`
	Name string    `cbor:"3,keyasint"`
}

type surveyReply struct {
	Tensors  []baseChoice `cbor:"1,keyasint,omitempty"`
	Relative string       `cbor:"2,keyasint,omitempty"` // the version that Saving mostly rests on, if known
	Bases    []merkle.ID  `cbor:"3,keyasint,omitempty"` // of all the derived copies, each once
	Derives  bool         `cbor:"4,keyasint,omitempty"` // it holds one of the receiver's roots, and answers derive
}

type baseChoice struct {
	Base   merkle.ID     `cbor:"1,keyasint,omitzero"`  // a tensor in one of the receiver's roots
	Better []merkle.ID   `cbor:"2,keyasint,omitempty"` // closer tensors, should the receiver hold one
	Saving int64         `cbor:"3,keyasint,omitempty"` // with no Base: the bytes that the sender's own base saves
	Poor   bool          `cbor:"4,keyasint,omitempty"` // Base is absent or no close relative
	Copies []derivedCopy `cbor:"5,keyasint,omitempty"` // of its chunks, each chunk's smallest first
}

// A derivedCopy is one way in which the sender has stored a chunk.
type derivedCopy struct {
	Chunk int    `cbor:"1,keyasint,omitempty"` // its index in the tensor
	Key   uint32 `cbor:"2,keyasint"`
	Bases []int  `cbor:"3,keyasint"` // runs of the reply's Bases, each a start and a count
}

type deriveRequest struct {
	Root    merkle.ID      `cbor:"1,keyasint"`
	Roots   []merkle.ID    `cbor:"2,keyasint,omitempty"` // the receiver's
	Methods []codec.Method `cbor:"3,keyasint,omitempty"`
	Tensors []basedTensor  `cbor:"4,keyasint,omitempty"`
}

// A basedTensor is a tensor, with the base that it has so far.
type basedTensor struct {
	ID   merkle.ID `cbor:"1,keyasint"`
	Base merkle.ID `cbor:"2,keyasint,omitzero"`
}

type deriveReply struct {
	Source  merkle.ID `cbor:"1,keyasint,omitzero"`  // one of the receiver's roots
	Follows []bool    `cbor:"2,keyasint,omitempty"` // with a Source: whether each tensor follows from it
}

type matchRequest struct {
	Sketches [][]byte `cbor:"1,keyasint,omitempty"`
	Set      string   `cbor:"2,keyasint,omitempty"` // where the first sketch's tensor is, for Relative
	Name     string   `cbor:"3,keyasint,omitempty"`
}

type matchReply struct {
	Tensors  []relatives `cbor:"1,keyasint,omitempty"`
	Relative string      `cbor:"2,keyasint,omitempty"` // the version that has the first tensor's closest relative, if known
	Rebases  bool        `cbor:"3,keyasint,omitempty"` // it takes frames that name a relative
}

type relatives struct {
	Relatives []merkle.ID `cbor:"1,keyasint,omitempty"` // the closest first
	Gain      float32     `cbor:"2,keyasint,omitempty"` // bits per value that the closest would save
}

type sendRequest struct {
	Wants   []want         `cbor:"1,keyasint,omitempty"`
	Methods []codec.Method `cbor:"2,keyasint,omitempty"` // that the receiver decodes
	Exact   bool           `cbor:"3,keyasint,omitempty"` // for measure: encode them all
	// For the wants that are to be derived: their version, and the receiver's that they follow from.
	Root   merkle.ID `cbor:"4,keyasint,omitzero"`
	Source merkle.ID `cbor:"5,keyasint,omitzero"`
}

// A want is one chunk to send, and a chunk of the receiver's to code it against.
type want struct {
	ID     merkle.ID  `cbor:"1,keyasint"`
	Size   int        `cbor:"2,keyasint"`
	Type   codec.Type `cbor:"3,keyasint,omitempty"`
	Base   merkle.ID  `cbor:"4,keyasint,omitzero"`
	Copy   uint32     `cbor:"5,keyasint,omitempty"` // the key of a derived copy whose bases the receiver holds
	Derive bool       `cbor:"6,keyasint,omitempty"` // it follows from the request's Source
}

// byRecipe reports whether the chunk is expected to travel as a derived copy.
func (w want) byRecipe() bool { return w.Copy != 0 || w.Derive }

// byteCounts adds up chunks by how they travel.
type byteCounts struct {
	DeltaPlain int64 `cbor:"1,keyasint,omitempty"`
	DeltaSent  int64 `cbor:"2,keyasint,omitempty"`
	AlonePlain int64 `cbor:"3,keyasint,omitempty"`
	AloneSent  int64 `cbor:"4,keyasint,omitempty"`
	Sampled    bool  `cbor:"5,keyasint,omitempty"`
}

type receiveRequest struct {
	Root merkle.ID `cbor:"1,keyasint"`
}

type commitRequest struct {
	Offer offer    `cbor:"1,keyasint"`
	Nodes [][]byte `cbor:"2,keyasint,omitempty"` // those that the receiver lacks
	Force bool     `cbor:"3,keyasint,omitempty"`
}

type commitReply struct {
	Incomplete bool     `cbor:"1,keyasint,omitempty"` // nothing was named: ask about the whole tree, and try again
	Warnings   []string `cbor:"2,keyasint,omitempty"`
}

type waitRequest struct {
	Ref     string    `cbor:"1,keyasint"`
	Have    merkle.ID `cbor:"2,keyasint,omitzero"`
	Patient bool      `cbor:"3,keyasint,omitempty"` // if not, answer at once
}

type listRequest struct {
	Name string `cbor:"1,keyasint,omitempty"`
}
