package upkeep

import (
	"errors"
	"slices"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/repo"
	"mstore/internal/repo/index"
	"mstore/internal/repo/pack"
)

// This file codes a family without some of its removed chunks. It takes the others in the order
// in which they were added, and gives each the base that add would give it in a new store.

// A recoding is what a trial has made of one member.
type recoding struct {
	now      pack.Entry // its copy from now on
	on       *member    // the base of that, or nil
	recoded  bool       // its base has been chosen anew
	moved    bool       // its chain has changed
	nearest  *member    // of the members that have been settled and rest on this one, the closest
	distance int        // to that one, in bytes of deltas
}

// A trial is one goroutine's memory for recoding families.
type trial struct {
	chunk.Scratch
	view            *repo.View
	plain, previous restoredMember
	other           restoredMember
	best            []byte
}

type restoredMember struct {
	codec.Chunk
	of serial
}

// A cost is what a trial has come to.
type cost struct{ written, saved int64 }

// errNoSaving ends a trial that has written more than it frees.
var errNoSaving = errors.New("no saving")

// run codes a family to an extent, and hands each new copy to put, which must not keep the payload.
// It gives up with errNoSaving if the new copies take more than the old, unless it must go on.
func (t *trial) run(f family, e extent, must bool, put func(m *member, payload []byte) error) (c cost, err error) {
	c.saved = f.freedBy(e)
	var previous *member
	for _, m := range f {
		m.recoding = recoding{now: m.entry(), on: m.parent}
		if e.goes(m) {
			continue
		}
		payload, err := t.settle(m, e, previous)
		if err != nil {
			return c, err
		}
		m.noteDistances(e)
		previous = m
		if payload == nil {
			continue
		}
		if !e.frees(m) {
			c.saved += m.footprint()
		}
		c.written, c.saved = c.written+m.now.Footprint(), c.saved-m.now.Footprint()
		if c.saved <= 0 && !must {
			return c, errNoSaving
		} else if err := put(m, payload); err != nil {
			return c, err
		}
	}
	return c, nil
}

// settle decides on a member's copy, and returns the payload if that is a new one.
func (t *trial) settle(m *member, e extent, previous *member) (payload []byte, err error) {
	switch {
	case e.goes(m.parent):
		return t.recode(m, previous, m.nearestSettled(e))
	case m.parent == nil || m.pack.claimed:
		return nil, nil
	case m.skip > 0 && previous.recoded: // it reached over a chain that is no more
		payload, err = t.recode(m, previous, m.parent)
		if err != nil || m.on != m.parent || m.now.Depth > m.depth || m.now.Skip != m.skip {
			return payload, err
		}
		m.now = m.entry()
		return nil, nil
	case !m.parent.moved:
		return nil, nil
	}
	m.moved = true
	depth := max(int(m.depth), int(m.parent.now.Depth)+1)
	back, _ := repo.Skip(m.parent.chain(), m.now.Stored, m.now.Size)
	if back > 0 && m.hasMoreWork() || depth > int(m.depth) && depth >= min(m.ceiling, repo.MaxDepth) {
		return t.recode(m, m.parent)
	} else if depth == int(m.depth) {
		return nil, nil
	}
	// The payload is as good as ever, and only its entry has to say that it lies deeper.
	old := m.copy()
	m.now.Depth = uint8(depth)
	t.best, err = t.view.Payload(&old, t.best)
	return t.best, err
}

// recode codes a member against the best of some bases, or against one further down if the policy on series says so.
func (t *trial) recode(m *member, bases ...*member) (payload []byte, err error) {
	m.recoded, m.moved = true, true
	t.previous, t.plain = t.plain, t.previous
	if err := t.restore(&t.plain, m); err != nil {
		return nil, err
	}
	if bases = slices.DeleteFunc(slices.Compact(bases), func(base *member) bool { return base == nil }); len(bases) == 0 {
		bases = []*member{nil}
	}
	if err := t.encode(m, bases...); err != nil || m.on == nil {
		return t.best, err
	}
	back, level := repo.Skip(m.on.chain(), m.now.Stored, m.now.Size)
	base := m.on
	for ; base != nil && (back > 0 || int(base.now.Depth)+1 >= min(m.ceiling, repo.MaxDepth+1)); back-- {
		base = base.on
	}
	if base != m.on {
		err = t.encode(m, base)
	}
	if m.on != nil {
		m.now.Skip = level
	}
	return t.best, err
}

// encode gives a member the smallest of its copies against some bases, with the payload in t.best. A nil base is none.
func (t *trial) encode(m *member, bases ...*member) error {
	for i, base := range bases {
		from, need := &restoredMember{}, chunk.Need{}
		if base != nil {
			from, need = &t.other, base.now.AsNeed()
			if t.previous.of == base.of {
				from = &t.previous
			} else if err := t.restore(from, base); err != nil {
				return err
			}
		}
		payload, err := t.Encode(t.plain.Chunk, from.Chunk)
		if err != nil {
			return err
		} else if i > 0 && len(payload) >= len(t.best) {
			continue
		}
		t.best = append(t.best[:0], payload...)
		m.now, m.on = pack.ChunkEntry(m.now.ID, t.plain.Chunk, payload, need), base
		if m.now.Depth == 0 {
			m.on = nil
		}
	}
	return nil
}

// restore reads a member as it is stored now, unless into has it.
func (t *trial) restore(into *restoredMember, m *member) (err error) {
	if into.of == m.of {
		return nil
	}
	into.of = 0
	if into.Chunk, err = restoreCopy(t.view, &t.Scratch, m.storedCopy, into.Data); err == nil {
		into.of = m.of
	}
	return err
}

// chain returns what a settled member is to be restored through, its own copy first.
func (m *member) chain() (chain []index.Copy) {
	for ; m != nil; m = m.on {
		chain = append(chain, index.Copy{Entry: m.now})
	}
	return chain
}

// hasMoreWork reports whether restoring a member would take longer than it does.
func (m *member) hasMoreWork() bool {
	more := 0
	for link := m; link != nil; link = link.on {
		more += link.now.Work()
	}
	for link := m; link != nil; link = link.parent {
		old := link.entry()
		more -= old.Work()
	}
	return more > 0
}

// noteDistances offers a settled member to those that lose a base which it rested on.
func (m *member) noteDistances(e extent) {
	m.nearest = m
	for link, distance := m, 0; e.goes(link.parent); link = link.parent {
		distance += link.stored()
		if gone := link.parent; gone.nearest == nil || distance < gone.distance {
			gone.nearest, gone.distance = m, distance
		}
	}
}

// nearestSettled returns the settled member to which the fewest bytes of the old deltas lead, or nil.
func (m *member) nearestSettled(e extent) (nearest *member) {
	least := 0
	for link, distance := m, 0; link.parent != nil && (link == m || e.goes(link)); link = link.parent {
		distance += link.stored()
		if up := link.parent; up.nearest != nil && (nearest == nil || distance+up.distance < least) {
			nearest, least = up.nearest, distance+up.distance
		}
	}
	return nearest
}
