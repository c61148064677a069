package optimize

import (
	"cmp"
	"math"
	"math/bits"
	"slices"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/repo"
)

// A family's nodes form a forest, in which a root is coded alone. The planner
// makes it lighter by exchanges, as for a minimum spanning tree: it adds an edge
// between two relatives, cuts a heavier one from the cycle that this makes, and
// turns round the edges in between.

const (
	minGain   = 0.02 // of the cut edge; less is within the error of a trial
	minSaving = 2048 // bytes of a chunk; less is not worth rewriting its pack
	passes    = 4

	sketchError = 0.4 // bits per value, in the gain of an exchange

	trialRuns, trialRun = 16, 1024 // a trial codes so many runs of so many values
)

// An edge is a node and its base, which is nil for a node alone.
type edge struct{ child, parent *node }

// A cost estimates an edge's bits per value.
type cost func(edge) float64

type planner struct {
	*job
	samples map[*node]codec.Chunk
	tried   map[edge]float64
	slack   float64 // by how much a guess may be too low
	err     error   // the first; every trial after it is worthless
}

// plan sets the nodes' parents. It reads chunks only where sketches promise a gain.
func (j *job) plan() error {
	p := planner{job: j, samples: map[*node]codec.Chunk{}, tried: map[edge]float64{}}
	var edges []edge
	for _, n := range j.nodes {
		for _, other := range n.relatives {
			edges = append(edges, edge{n, other}, edge{other, n})
		}
	}
	slices.SortStableFunc(edges, func(a, b edge) int { return cmp.Compare(guess(a), guess(b)) })

	var gained float64
	for range passes {
		before := gained
		for _, e := range edges {
			gained += p.improve(e)
		}
		if gained == before {
			break
		}
		p.slack = sketchError // a family that was out of order is worth a closer look
	}
	if gained > 0 {
		p.centre(gained / 4)
	}
	return p.err
}

// movable reports whether a node may get another base. A predicted chunk or a sparse
// delta has little to gain, and the bases of a series are policy's to choose.
func (n *node) movable() bool {
	return n.named && !chunk.HasRecipe(n.entry.Method) && (n.was == nil || n.entry.Work() == chunk.DenseWork)
}

func (n *node) restsOn(other *node) bool {
	for n != nil && n != other {
		n = n.parent
	}
	return n != nil
}

// exchange returns the edges that replace those from e.child up to and including cut's.
func exchange(e edge, cut *node) []edge {
	edges := []edge{e}
	for n := e.child; n != cut; n = n.parent {
		edges = append(edges, edge{n.parent, n})
	}
	return edges
}

// gain returns what edges save over those that their children have now.
func (c cost) gain(edges []edge) (gain float64) {
	for _, e := range edges {
		gain += c(edge{e.child, e.child.parent}) - c(e)
	}
	return gain
}

// improve makes the best exchange that adds e, if any pays, and returns its gain.
func (p *planner) improve(e edge) (most float64) {
	var best []edge
	for cut := e.child; cut != nil && cut.movable() && !e.parent.restsOn(cut); cut = cut.parent {
		edges, old := exchange(e, cut), edge{cut, cut.parent}
		// minSaving, in bits per value.
		least := 8 * minSaving * float64(cut.entry.Type.Width()) / float64(cut.entry.Size)
		pays := func(c cost, slack float64) bool {
			return c(old) > least && c.gain(edges)+slack > max(minGain*c(old), least)
		}
		if pays(guess, p.slack) && pays(p.try, 0) && cost(p.try).gain(edges) > most {
			best, most = edges, cost(p.try).gain(edges)
		}
	}
	if best == nil || !p.adopt(best) {
		return 0
	}
	return most
}

// centre moves the root of each changed tree to its middle, where chains are
// shortest, at a cost of at most allowance. That is where the common base is.
func (p *planner) centre(allowance float64) {
	weight, changed := map[*node]int{}, map[*node]bool{}
	for _, n := range p.nodes {
		for above := n; above != nil; above = above.parent {
			weight[above]++
			changed[above] = changed[above] || n.parent != n.was
		}
	}
	for _, root := range p.nodes {
		if root.parent != nil || !changed[root] {
			continue
		}
		middle := root
		for _, n := range p.nodes {
			if 2*weight[n] > weight[root] && weight[n] < weight[middle] && n.restsOn(root) {
				middle = n
			}
		}
		edges := exchange(edge{child: middle}, root)
		if !slices.ContainsFunc(edges, func(e edge) bool { return !e.child.movable() }) && cost(p.try).gain(edges) > -allowance {
			p.adopt(edges)
		}
		changed[middle] = false // it may be a root now, and is not to be moved again
	}
}

// adopt applies an exchange, unless it makes some restore slower than policy allows.
func (p *planner) adopt(edges []edge) bool {
	limit := max(p.mostWork(), repo.WorkLimit)
	swap := func() {
		for i, e := range edges {
			e.child.parent, edges[i].parent = e.parent, e.child.parent
		}
	}
	swap()
	if p.mostWork() > limit {
		swap()
		return false
	}
	return true
}

// mostWork returns the work of the longest planned chain.
func (f *family) mostWork() (most int) {
	for _, n := range f.nodes {
		var sum int
		for ; n.parent != nil; n = n.parent {
			if n.parent == n.was {
				sum += n.entry.Work()
			} else {
				sum += chunk.DenseWork
			}
		}
		most = max(most, sum)
	}
	return most
}

// guess is the cost by sketches.
func guess(e edge) float64 {
	switch q := e.child.query; {
	case q == nil:
		return 0
	case e.parent == nil || e.parent.query == nil:
		return q.Alone()
	default:
		return min(q.Cost(e.parent.query.Sketch), q.Alone())
	}
}

// try is the cost by coding a sample.
func (p *planner) try(e edge) float64 {
	if _, known := p.tried[e]; !known {
		plain, s := p.sample(e.child), p.scratch
		base := p.sample(e.parent)
		if p.err != nil {
			return math.NaN()
		}
		s.Encoded = s.Coder.Encode(s.Encoded[:0], plain, base)
		p.tried[e] = 8 * float64(len(s.Encoded)*plain.Type.Width()) / float64(len(plain.Data))
	}
	return p.tried[e]
}

// sample takes values from the same places in all relatives, as a sketch does.
func (p *planner) sample(n *node) codec.Chunk {
	if c, known := p.samples[n]; known || n == nil || p.err != nil {
		return c
	}
	var whole codec.Chunk
	whole, p.err = p.view.ReadUnchecked(p.scratch, n.entry.ID, p.scratch.Plain)
	p.scratch.Plain, p.err = whole.Data, cmp.Or(p.err, p.ctx.Err())
	if p.err != nil {
		return codec.Chunk{}
	}
	c, width := codec.Chunk{Type: whole.Type}, whole.Type.Width()
	if values := len(whole.Data) / width; c.Type.IsFloat() && values > trialRuns*trialRun {
		stride := 1 << (bits.Len(uint(values)) - 1) / trialRuns
		for i := range trialRuns {
			c.Data = append(c.Data, whole.Data[i*stride*width:][:trialRun*width]...)
		}
	} else { // runs would split the blocks of quantised data
		c.Data = slices.Clone(whole.Data[:min(len(whole.Data), trialRuns*trialRun*width)])
	}
	p.samples[n] = c
	return c
}
