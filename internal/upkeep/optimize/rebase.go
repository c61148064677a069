package optimize

import (
	"errors"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/lib/fault"
	"mstore/internal/repo"
	"mstore/internal/repo/pack"
	"mstore/merkle"
)

// errUnfit means that a plan, made for first chunks, cannot be applied to others.
var errUnfit = errors.New("the bases would form a cycle, or too long a chain")

// rebase gives the family better bases, one column at a time.
func (j *job) rebase() error {
	if err := j.plan(); err != nil {
		return err
	}
	var columns int
	for _, n := range j.nodes {
		for _, t := range n.tensors {
			if n.parent != n.was {
				columns = max(columns, len(t.Chunks))
			}
		}
	}
	moved := map[*tensor]bool{}
	for i := range columns {
		c := column{job: j, index: i, wanted: map[merkle.ID]merkle.ID{}, settled: map[merkle.ID]*pack.Entry{}}
		tensors := c.want()
		err := c.settleAll()
		if errors.Is(err, errUnfit) || err == nil && j.gain(c.drafts...) <= 0 {
			continue
		} else if err != nil {
			return err
		}
		if err := j.keep(c.drafts); err != nil {
			return err
		}
		for _, t := range tensors {
			moved[t] = true
		}
	}
	j.rebased = len(moved)
	return nil
}

// A column is the chunks at one index in a family's tensors. Its drafts stand or
// fall together: one may be larger than the copy that it replaces, for the sake of the rest.
type column struct {
	*job
	index   int
	wanted  map[merkle.ID]merkle.ID   // new bases; zero for none
	settled map[merkle.ID]*pack.Entry // nil while a chunk waits for its base
	drafts  []draft
}

// chunkOf returns a node's chunk in the column, or the zero ID.
func (c *column) chunkOf(n *node) merkle.ID {
	for i := 0; n != nil && i < len(n.tensors); i++ {
		if chunks := n.tensors[i].Chunks; c.index < len(chunks) {
			return chunks[c.index].ID
		}
	}
	return merkle.ID{}
}

// want fills c.wanted, and returns the tensors that it concerns.
func (c *column) want() (tensors []*tensor) {
	for _, n := range c.nodes {
		for _, t := range n.tensors {
			if n.parent == n.was || c.index >= len(t.Chunks) {
				continue
			}
			if id, base := t.Chunks[c.index].ID, c.chunkOf(n.parent); id != base {
				c.wanted[id], tensors = base, append(tensors, t)
			}
		}
	}
	return tensors
}

func (c *column) settleAll() error {
	for _, n := range c.nodes {
		for _, t := range n.tensors {
			if c.index < len(t.Chunks) {
				if _, err := c.settle(t.Chunks[c.index].ID); err != nil {
					return err
				}
			}
		}
	}
	return c.ctx.Err()
}

// settle returns the copy that a chunk is to have, after settling its base. A chunk
// that keeps its base still needs a new copy if that base has become too deep for the old.
func (c *column) settle(id merkle.ID) (*pack.Entry, error) {
	if e, seen := c.settled[id]; e != nil || id.IsZero() {
		return e, nil
	} else if seen {
		return nil, errUnfit
	}
	c.settled[id] = nil
	old, err := c.entry(id)
	if err != nil {
		return nil, err
	}
	baseID, moves := c.wanted[id]
	if !moves {
		baseID = old.Base()
	}
	base, err := c.settle(baseID)
	switch {
	case err != nil:
		return nil, err
	case baseID == old.Base() && (base == nil || base.Depth < old.Depth):
		c.settled[id] = &old
		return &old, nil
	case base != nil && (base.Depth >= repo.MaxDepth || c.pinned[id] && base.Depth >= old.Depth), chunk.Derived(old.Method):
		return nil, errUnfit
	}
	d, found, err := c.reuse(id, base)
	if !found && err == nil || errors.Is(err, fault.ErrCorrupt) { // another copy may be sound
		d, err = c.recode(id, base)
	}
	c.drafts, c.settled[id] = append(c.drafts, d), &d.Entry
	return &d.Entry, err
}

// reuse drafts a copy from a stored payload with the right base, if there is one.
func (c *column) reuse(id merkle.ID, base *pack.Entry) (d draft, found bool, err error) {
	var baseID merkle.ID
	if base != nil {
		baseID = base.ID
	}
	stored, err := c.view.Stored(id, baseID)
	if err != nil || stored == nil {
		return d, false, err
	}
	d.Entry = stored.Entry
	if base != nil && base.Depth >= d.Depth {
		d.Depth = base.Depth + 1
		d.payload, err = c.view.Payload(stored, nil)
	}
	return d, true, err
}

func (c *column) recode(id merkle.ID, base *pack.Entry) (draft, error) {
	s := c.scratch
	plain, err := c.view.Read(s, id, s.Plain)
	s.Plain = plain.Data
	if err != nil {
		return draft{}, err
	}
	var from codec.Chunk
	var needs []chunk.Need
	if base != nil {
		needs = append(needs, base.AsNeed())
		from, err = c.view.Read(s, base.ID, s.Base)
		s.Base = from.Data
		if err != nil {
			return draft{}, err
		}
	}
	payload, err := s.Encode(plain, from)
	if err != nil {
		return draft{}, err
	}
	return newDraft(id, plain, payload, needs...), nil
}
