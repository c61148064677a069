package mount

import (
	"slices"
	"sync"

	"mstore/merkle"
)

const (
	// maxRuns is how many places of one file may be read at once, as by a loader's threads.
	maxRuns = 64
	// runGap is how far from a run's end a read may begin, and still carry it on. The kernel's reads overtake each other.
	runGap = 512 << 10
	// minHops is how many neighbouring tensors a program must touch before it is taken to go through them all.
	minHops = 8
	// readAround is how much the kernel reads on each side of a page that a mapping touches.
	readAround = 64 << 10
)

// A readAhead decides what to decode before it is asked for. It goes by tensors: a program that
// reads one costs little more than that one, and a program that reads on keeps every core busy.
type readAhead struct {
	mu   sync.Mutex
	runs []run // the most recent last

	// transformers touches the start of every tensor before it reads any.
	border int    // the last of tensorEnds that a read has crossed
	hops   int    // how many it has crossed in a row
	asked  []bool // for each chunk, whether it has been read or returned
}

// A run is a stretch of a file that has been read from end to end.
type run struct {
	start, end int64
	largest    int64 // the most that it has of one tensor
	next       int   // the first chunk that it has not asked for
}

// after notes a read, and returns the chunks to start on. window bounds how far ahead that is.
func (a *readAhead) after(l *layout, offset, end, window int64) (chunks []merkle.Chunk) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.asked == nil {
		a.asked = make([]bool, len(l.chunks))
	}
	a.asked[indexAt(l.ends, offset)] = true
	for i, stop := a.alongRun(l, offset, end, window); i < stop; i++ {
		chunks, a.asked[i] = append(chunks, l.chunks[i]), true
	}
	return a.appendBorders(chunks, l, offset, end, window)
}

// alongRun returns the indexes of the chunks that follow a read, from first up to stop.
func (a *readAhead) alongRun(l *layout, offset, end, window int64) (first, stop int) {
	r := a.runAt(offset)
	r.end = max(r.end, end)
	tensor := indexAt(l.tensorEnds, r.end-1)
	inTensor := r.end - max(r.start, startOf(l.tensorEnds, tensor))
	r.largest = max(r.largest, inTensor)

	// The kernel reads a little beyond both ends of what a program wants, so a tensor that was only touched earns nothing.
	withinTensor := min(r.end+2*inTensor, l.tensorEnds[tensor])
	acrossTensors := r.end + (r.end-r.start-r.largest)/2
	limit := min(max(withinTensor, acrossTensors), r.end+window)

	first = max(r.next, indexAt(l.ends, offset)+1)
	r.next = max(first, indexAt(l.ends, limit), indexAt(l.ends, end-1)+1)
	return first, r.next
}

// appendBorders appends the chunks around the starts of the next tensors, for a program that hops from one to the next.
func (a *readAhead) appendBorders(chunks []merkle.Chunk, l *layout, offset, end, window int64) []merkle.Chunk {
	border := indexAt(l.tensorEnds, offset)
	if l.tensorEnds[border] >= end || border == a.border {
		return chunks
	}
	if max(border-a.border, a.border-border) > minHops {
		a.hops /= 2
	}
	a.border, a.hops = border, a.hops+1
	budget, i := min(window, int64(a.hops-minHops)*runGap), 0
	for _, at := range l.tensorEnds[border+1:] {
		if budget <= 0 {
			break
		}
		for i = max(i, indexAt(l.ends, at-readAround)); i < len(l.chunks) && startOf(l.ends, i) < at+readAround; i++ {
			budget -= int64(l.chunks[i].Size)
			if !a.asked[i] {
				chunks, a.asked[i] = append(chunks, l.chunks[i]), true
			}
		}
	}
	return chunks
}

// runAt returns the run that a read carries on, or a new one.
func (a *readAhead) runAt(offset int64) *run {
	r := run{start: offset}
	i := slices.IndexFunc(a.runs, func(r run) bool { return max(r.start, r.end-runGap) <= offset && offset <= r.end+runGap })
	if i >= 0 {
		r = a.runs[i]
		a.runs = slices.Delete(a.runs, i, i+1)
	} else if len(a.runs) == maxRuns {
		a.runs = slices.Delete(a.runs, 0, 1)
	}
	a.runs = append(a.runs, r)
	return &a.runs[len(a.runs)-1]
}
