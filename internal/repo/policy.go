package repo

import (
	"math"

	"mstore/internal/chunk/codec"
	"mstore/internal/repo/index"
	"mstore/internal/repo/pack"
)

// This file bounds the work of a restore, however long a series grows. It is
// policy: readers follow whatever chains they find.

// Work is counted in tenths of a dense link, which takes about as long as hashing its chunk.
const (
	denseWork = 10
	workLimit = 6 * denseWork
)

// maxDepth keeps depths within their byte, also where a chain has been cut short beneath a copy.
const maxDepth = 200

// linkWork grows with the size of a sparse delta, up to about 2% of its chunk.
func linkWork(stored, size int) int { return min(denseWork, 2+350*stored/max(size, 1)) }

// LinkWork returns what a copy adds to the work of a restore.
func LinkWork(e *pack.Entry) int {
	switch {
	case e.Depth == 0:
		return 0
	case e.Method == codec.LowRank: // however small, it touches every value
		return denseWork
	}
	return linkWork(e.Stored, e.Size)
}

func chainWork(chain []index.Copy) (work int) {
	for _, c := range chain[:len(chain)-1] {
		work += LinkWork(&c.Entry)
	}
	return work
}

// depthCharge returns the bits per value that a base's chain adds to its cost.
// Sparse deltas pay nothing: skipping keeps their chains short, and of steps that
// a sketch cannot tell apart the newest is the closest. But a copy in another
// dtype loses a tie with its original.
func depthCharge(cost float64, chain []index.Copy) float64 {
	switch {
	case cost >= 0.5:
		return 0.06 * float64(chainWork(chain)) / denseWork
	case len(chain) > 1 && chain[0].Type != chain[1].Type:
		return 1e-6
	}
	return 0
}

// skip decides how far back a new delta should reach. It took stored bytes
// against chain[0], its nearest relative; the result says to use chain[back].
//
// One delta over k steps is far smaller than k single ones. So a chain grows
// until it reaches the limit, and the next delta then replaces the run of links of
// one level on top, and is a level higher. This binomial counter rewrites least.
func skip(chain []index.Copy, stored, size int) (back int, level uint8) {
	const unlike = 8
	links, inherited := chain[:len(chain)-1], 0
	for _, c := range links {
		// Such a link is a fine-tune's distance from its base, and costly to reach over.
		if c.Skip == 0 && c.Stored > unlike*stored {
			inherited += linkWork(c.Stored, c.Size)
		}
	}
	limit := workLimit + min(inherited, workLimit/2)
	for back < len(links) && (chainWork(chain[back:])+linkWork(stored, size) > limit || chain[back].Depth >= maxDepth) {
		top, squares := links[back], float64(stored)*float64(stored)
		for ; back < len(links) && links[back].Skip == top.Skip && links[back].Stored <= unlike*top.Stored; back++ {
			squares += float64(links[back].Stored) * float64(links[back].Stored)
		}
		stored, level = int(1.5*math.Sqrt(squares)), min(max(level, top.Skip), math.MaxUint8-1)+1
	}
	return back, level
}
