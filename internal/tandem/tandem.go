// Package tandem runs two SHA-256 hashes on one core. Each round of a hash waits
// for the one before, so a processor can fit another hash's rounds in between:
// on AMD's Zen, nearly for free.
package tandem

import "hash"

//go:generate go run ./gen -out kernel_amd64.s -stubs kernel_amd64.go -pkg tandem

// Write writes p to a and q to b. They are two running SHA-256 hashes, and p is as long as q.
func Write(a, b hash.Hash, p, q []byte) {
	p, q = writeBlocks(a, b, p, q)
	a.Write(p)
	b.Write(q)
}
