// Package tandem runs several SHA-256 hashes on one core. Each round of a hash
// waits for the one before, which leaves room for the rounds of others: of one
// more with the SHA extensions, and of fifteen more with AVX-512.
package tandem

import (
	"hash"
	"slices"
)

//go:generate go run mstore/gen/tandem -out kernel_amd64.s -stubs kernel_amd64.go -pkg tandem

const (
	blockLen = 64
	minLen   = 64 * blockLen // any less does not pay for moving the states
)

// A Lane is a running SHA-256 hash, and the bytes that it has yet to take.
type Lane struct {
	Hash hash.Hash
	Rest []byte
}

// A kernel takes each of up to width states through the next n blocks of its data.
type kernel struct {
	least int // the fewest lanes for which it beats the kernels after it
	width int
	run   func(states []state, n int)
}

// kernels are those that this processor can run, the best first. The last does one hash at a time.
var kernels = append(vectorKernels(), kernel{width: 1})

// Width returns the number of lanes, up to most, with which hashing is the fastest.
func Width(most int) int {
	most = max(most, 1)
	best := slices.IndexFunc(kernels, func(k kernel) bool { return k.least <= most })
	return min(kernels[best].width, most)
}

// Advance hashes as many bytes of every lane as the shortest has left.
func Advance(lanes ...*Lane) {
	best := slices.IndexFunc(kernels, func(k kernel) bool { return len(lanes) >= k.least })
	kernels[best].advance(lanes)
}

func (k kernel) advance(lanes []*Lane) {
	n := len(lanes[0].Rest)
	for _, l := range lanes {
		n = min(n, len(l.Rest))
	}
	for group := range slices.Chunk(lanes, k.width) {
		k.advanceBy(group, n)
	}
}

func (k kernel) advanceBy(lanes []*Lane, n int) {
	if len(lanes) == 1 || n < minLen {
		for _, l := range lanes {
			l.Hash.Write(l.Rest[:n])
			l.Rest = l.Rest[n:]
		}
		return
	}
	states, blocks := make([]state, len(lanes)), n/blockLen
	for i, l := range lanes {
		states[i], l.Rest = borrow(l.Hash, l.Rest[:n]), l.Rest[n:]
		blocks = min(blocks, len(states[i].data)/blockLen)
	}
	k.run(states, blocks)
	for i, l := range lanes {
		states[i].giveBack(l.Hash, blocks)
	}
}
