package repo

import (
	"math"
	"slices"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/repo/index"
)

// This file bounds the work of a restore, however long a series grows. It is
// policy: readers follow whatever chains they find.

// WorkLimit bounds the sum of [pack.Entry.Work] over a chain.
const WorkLimit = 6 * chunk.DenseWork

// MaxDepth keeps depths within their byte, also where a chain has been cut short beneath a copy.
const MaxDepth = 200

func chainWork(chain []index.Copy) (work int) {
	for _, c := range chain[:len(chain)-1] {
		work += c.Work()
	}
	return work
}

// maxCopiesToRestore bounds the copies that one predicted chunk rests on, through all of its bases.
const maxCopiesToRestore = 4096

// HasRoom reports whether policy allows a predicted link on top of a chain, where a skip would lose
// the prediction. A derived copy may rest on the longest chain that a series makes.
func HasRoom(m codec.Method, chain []index.Copy) bool {
	limit := WorkLimit - chunk.DenseWork
	if chunk.Derived(m) {
		limit = WorkLimit + WorkLimit/2
	}
	return chainWork(chain) <= limit && chain[0].Depth < MaxDepth
}

// aligned returns the links of a chain that lie above its first derived one, or its last. Beneath that lies another layout.
func aligned(chain []index.Copy) []index.Copy {
	return chain[:slices.IndexFunc(chain, func(c index.Copy) bool { return c.Depth == 0 || chunk.Derived(c.Method) })]
}

// depthCharge returns the bits per value that a base's chain adds to its cost.
// Sparse deltas pay nothing: skipping keeps their chains short, and of steps that
// a sketch cannot tell apart the newest is the closest. But a copy in another
// dtype loses a tie with its original.
func depthCharge(cost float64, chain []index.Copy) float64 {
	switch {
	case cost >= 0.5:
		return 0.06 * float64(chainWork(chain)) / chunk.DenseWork
	case len(chain) > 1 && chain[0].Type != chain[1].Type:
		return 1e-6
	}
	return 0
}

// Skip decides how far back a new delta should reach. It took stored bytes
// against chain[0], its nearest relative; the result says to use chain[back].
//
// One delta over k steps is far smaller than k single ones. So a chain grows
// until it reaches the limit, and the next delta then replaces the run of links of
// one level on top, and is a level higher. This binomial counter rewrites least.
func Skip(chain []index.Copy, stored, size int) (back int, level uint8) {
	const unlike = 8
	links := aligned(chain)
	chain, inherited := chain[:len(links)+1], 0
	for _, c := range links {
		// Such a link is a fine-tune's distance from its base, and costly to reach over.
		if c.Skip == 0 && c.Stored > unlike*stored {
			inherited += chunk.DeltaWork(c.Stored, c.Size)
		}
	}
	limit := WorkLimit + min(inherited, WorkLimit/2)
	for back < len(links) && (chainWork(chain[back:])+chunk.DeltaWork(stored, size) > limit || chain[back].Depth >= MaxDepth) {
		top, squares := links[back], float64(stored)*float64(stored)
		for ; back < len(links) && links[back].Skip == top.Skip && links[back].Stored <= unlike*top.Stored; back++ {
			squares += float64(links[back].Stored) * float64(links[back].Stored)
		}
		stored, level = int(1.5*math.Sqrt(squares)), min(max(level, top.Skip), CatchUpLevel-2)+1
	}
	return back, level
}
