//go:build !amd64 || noasm

package tandem

import "hash"

func writeBlocks(_, _ hash.Hash, p, q []byte) (restOfP, restOfQ []byte) { return p, q }
