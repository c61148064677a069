package optimize

import (
	"sync"

	"mstore/internal/chunk/predict/lowrank"
	"mstore/merkle"
)

// A likeness is shared by the tensors of one shape in one version, which were trained alike.
type likeness struct {
	version merkle.ID
	size    int64
	cols    int
}

// letdowns counts the fits that have come to little. Much of a slight full
// fine-tune passes the probe as possible, and each would cost a fit.
type letdowns struct {
	mu    sync.Mutex
	count map[likeness]int
}

const (
	patience = 2 // letdowns before a possible tensor is passed over
	credit   = 8 // how many of them a success makes up for
)

func (l *letdowns) note(like likeness, success bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.count == nil {
		l.count = map[likeness]int{}
	}
	if success {
		l.count[like] -= credit
	} else {
		l.count[like]++
	}
}

// bar returns the verdict that a tensor needs to get a fit.
func (l *letdowns) bar(like likeness) lowrank.Verdict {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.count[like] >= patience {
		return lowrank.Likely
	}
	return lowrank.Possible
}
