package sync

import (
	"context"
	"hash/crc32"

	"mstore/internal/chunk"
	"mstore/internal/chunk/predict"
	"mstore/internal/repo/index"
	"mstore/merkle"
)

// A store may keep a chunk as a derived copy, which has a recipe and many bases. Such a copy
// travels as it is stored if the receiver holds all those bases. The sender names them in its
// survey, the client asks the receiver, and each want then names the copy by its key.

// A survey names no more than this many copies of a chunk, and stops at so many bases or copies in all.
const (
	maxCopiesOfChunk = 4
	maxNamed         = 1 << 20
)

// readsDerived reports whether a receiver takes derived copies of any kind.
func readsDerived(methods chunk.Methods) bool {
	for _, m := range methods {
		if chunk.Derived(m) && methods.Allow(m) {
			return true
		}
	}
	return false
}

// keyOf tells the copies of one chunk apart. It is never zero. A clash costs a resend.
func keyOf(c *index.Copy) (key uint32) {
	for _, need := range c.Needs {
		key = crc32.Update(key, crc32.IEEETable, need[:])
	}
	return max(key, 1)
}

// derivedCopies returns the derived copies of a chunk that the receiver can decode, the smallest first.
func derivedCopies(copies storedCopies, id merkle.ID, methods chunk.Methods) (derived []index.Copy, err error) {
	predicted, err := copies.Predicted(id)
	for _, c := range predicted {
		if chunk.Derived(c.Method) && methods.Allow(c.Method) && len(derived) < maxCopiesOfChunk {
			derived = append(derived, c)
		}
	}
	return derived, err
}

// nameCopies adds the derived copies of the tensors' chunks to a survey's reply.
func (f baseFinder) nameCopies(ctx context.Context, reply *surveyReply, tensors []*merkle.Tensor, methods chunk.Methods) error {
	places, named := map[merkle.ID]int{}, 0
	for i, t := range tensors {
		choice, basesBefore, runs := &reply.Tensors[i], len(reply.Bases), 0
		for j := 0; j < len(t.Chunks) && max(named, len(reply.Bases)) < maxNamed; j++ {
			copies, err := derivedCopies(f.copies, t.Chunks[j].ID, methods)
			if err != nil {
				return err
			}
			for _, c := range copies {
				listed := derivedCopy{Chunk: j, Key: keyOf(&c)}
				for _, base := range c.Bases() {
					if _, known := places[base]; !known {
						places[base], reply.Bases = len(reply.Bases), append(reply.Bases, base)
					}
					listed.addBase(places[base])
				}
				choice.Copies = append(choice.Copies, listed)
				named, runs = named+1, runs+len(listed.Bases)
			}
		}
		if err := admitCopies(ctx, len(choice.Copies), len(reply.Bases)-basesBefore, runs); err != nil {
			return err
		}
	}
	return nil
}

// addBase lengthens the last run if it can.
func (c *derivedCopy) addBase(place int) {
	if n := len(c.Bases); n > 0 && c.Bases[n-2]+c.Bases[n-1] == place {
		c.Bases[n-1]++
	} else {
		c.Bases = append(c.Bases, place, 1)
	}
}

// basesHeld reports whether the receiver holds all the copy's bases. A list that makes no sense is not held.
func (c *derivedCopy) basesHeld(held []bool) bool {
	total := 0
	for runs := c.Bases; len(runs) >= 2; runs = runs[2:] {
		start, count := runs[0], runs[1]
		if start < 0 || count < 1 || count > predict.MaxBases-total || start > len(held)-count {
			return false
		}
		for _, isHeld := range held[start : start+count] {
			if !isHeld {
				return false
			}
		}
		total += count
	}
	return total > 0 && len(c.Bases)%2 == 0
}

// chooseCopies notes, for each chunk of the tensor, the first of its copies that the receiver can decode.
func (p *plan) chooseCopies(t *lackingTensor, held []bool) {
	for _, c := range t.Copies {
		if c.Chunk < 0 || c.Chunk >= len(t.tensor.Chunks) || !c.basesHeld(held) {
			continue
		}
		if id := t.tensor.Chunks[c.Chunk].ID; p.copyKeys[id] == 0 {
			p.copyKeys[id] = c.Key
		}
	}
}

// predicts reports whether most of what the receiver lacks of a tensor will travel by a recipe.
func (p *plan) predicts(t *lackingTensor) bool {
	balance := 0
	for _, c := range t.tensor.Chunks {
		if p.copyKeys[c.ID] != 0 || p.derivable[c.ID] {
			balance++
		} else if p.lacking[c.ID] {
			balance--
		}
	}
	return balance > 0
}

// chosenCopy returns the derived copy that a want names, or nil if there is none by now.
func (e *encoder) chosenCopy(w want, methods chunk.Methods) (*index.Copy, error) {
	if w.Copy == 0 {
		return nil, nil
	}
	copies, err := derivedCopies(e.copies, w.ID, methods)
	for i := range copies {
		if keyOf(&copies[i]) == w.Copy {
			return &copies[i], nil
		}
	}
	return nil, err
}
