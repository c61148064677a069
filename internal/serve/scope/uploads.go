package scope

import (
	"crypto/subtle"
	"sync"

	"mstore/merkle"
)

// uploads are the chunks whose bytes each token has shown that it has. When memory
// is short, those that have been neither sent nor asked about for longest are forgotten.
type uploads struct {
	limit int64 // of both sets together

	mu           sync.Mutex
	newer, older *set
}

func newUploads(limit int64) *uploads {
	return &uploads{limit: limit, newer: newSet(), older: newSet()}
}

// uploadKey mixes the hash of a token's secret into the ID, so that one set serves all tokens.
func uploadKey(token, chunk merkle.ID) (k key) {
	subtle.XORBytes(k[:], token[:len(k)], chunk[:len(k)])
	return k
}

func (u *uploads) add(token, chunk merkle.ID) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.keep(uploadKey(token, chunk))
}

func (u *uploads) keep(k key) {
	u.newer.add(k)
	if u.newer.bytes > u.limit/2 {
		u.newer, u.older = newSet(), u.newer
	}
}

func (u *uploads) has(token, chunk merkle.ID) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	k := uploadKey(token, chunk)
	if u.older.has(k) {
		u.keep(k)
		return true
	}
	return u.newer.has(k)
}
