package repo

import (
	"slices"

	"mstore/internal/index"
)

// This file bounds the work of a restore, however long a series grows. It is
// policy: readers follow whatever chains they find.

// Work is counted in sparse links. A dense one takes about this many.
const (
	denseWork = 5
	workLimit = 6 * denseWork
)

// maxDepth keeps depths within their byte, also where a chain has been cut short beneath a copy.
const maxDepth = 200

// linkWork takes a delta to be sparse when it is under 2% of its chunk.
func linkWork(stored, size int) int {
	if stored*50 < size {
		return 1
	}
	return denseWork
}

func chainWork(chain []index.Copy) (work int) {
	for _, c := range chain[:len(chain)-1] {
		work += linkWork(c.Stored, c.Size)
	}
	return work
}

// depthCharge returns the bits per value that a base's chain adds to its cost.
// Sparse deltas pay nothing: skipping keeps their chains short.
func depthCharge(cost float64, chain []index.Copy) float64 {
	if cost < 0.5 {
		return 0
	}
	return 0.06 * float64(chainWork(chain)) / denseWork
}

// skip decides how far back a new delta should reach. It took stored bytes
// against chain[0], its nearest relative; the result says to use chain[back].
//
// One delta over k steps is far smaller than k single ones, so a series is kept
// like the digits of a counter: when enough links of one level have gathered on
// top of a chain, the next delta replaces them all and is one level higher.
func skip(chain []index.Copy, stored, size int) (back int, level uint8) {
	links := len(chain) - 1
	for {
		run := 1
		if level < 2 {
			run = 3
		}
		// A much larger link is a fine-tune's distance from its base, not a step of this series.
		unlike := func(c index.Copy) bool { return c.Skip != level || c.Stored > 3*stored }
		limit := workLimit
		if back < links && chain[back].Stored > 8*stored {
			limit += workLimit / 2 // reaching over that link would cost many times this delta
		}
		switch {
		case back+run <= links && !slices.ContainsFunc(chain[back:back+run], unlike):
		case back < links && (chainWork(chain[back:])+linkWork(stored, size) > limit || chain[back].Depth >= maxDepth):
			run, level = 1, max(level, chain[back].Skip)
		default:
			return back, level
		}
		for _, c := range chain[back : back+run] {
			stored = max(stored, c.Stored)
		}
		stored += stored * (run + 1) / 4
		back, level = back+run, min(level, 254)+1
	}
}
