package optimize

import (
	"bytes"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/repo/pack"
	"mstore/internal/upkeep"
	"mstore/merkle"
)

// A job improves one family, on one goroutine.
type job struct {
	*run
	*family
	scratch *chunk.Scratch
	entries map[merkle.ID]pack.Entry // the copy of each chunk that is to stay, as far as the job has looked

	saved           int64
	rebased, fitted int
}

func newJob(x *run, f *family, s *chunk.Scratch) *job {
	j := &job{run: x, family: f, scratch: s, entries: map[merkle.ID]pack.Entry{}}
	for _, n := range f.nodes {
		j.entries[n.entry.ID] = n.entry
	}
	return j
}

// entry returns the copy of a chunk that is to stay: the job's own, or else the one that reads use.
func (j *job) entry(id merkle.ID) (pack.Entry, error) {
	if _, known := j.entries[id]; !known {
		chain, err := j.view.Chain(id)
		if err != nil {
			return pack.Entry{}, err
		}
		j.entries[id] = chain[0].Entry
	}
	return j.entries[id], nil
}

// gain returns the bytes that drafts save over the copies that they replace.
func (j *job) gain(drafts ...draft) (gain int64) {
	for _, d := range drafts {
		if old, known := j.entries[d.ID]; known {
			gain += old.Footprint()
		}
		gain -= d.Footprint()
	}
	return gain
}

// keep makes drafts the copies that stay.
func (j *job) keep(drafts []draft) error {
	j.saved += j.gain(drafts...)
	for _, d := range drafts {
		j.entries[d.ID] = d.Entry
	}
	if j.DryRun {
		return nil
	}
	return j.sink.put(drafts)
}

// choices yields the old copies that stay as well as the new: a run that was
// cut short may have left rivals to them.
func (j *job) choices(yield func(merkle.ID, upkeep.Choice) bool) {
	for id, e := range j.entries {
		if !yield(id, upkeep.Choice{CRC: e.CRC, Depth: e.Depth}) {
			return
		}
	}
}

// A draft is a copy that may be written.
type draft struct {
	pack.Entry
	payload []byte // nil if the store has this very copy
}

// newDraft copies payload. needs are ignored unless the payload uses them.
func newDraft(id merkle.ID, plain codec.Chunk, payload []byte, needs ...chunk.Need) draft {
	d := draft{pack.ChunkEntry(id, plain, payload, needs...), bytes.Clone(payload)}
	d.CRC = pack.Checksum(payload)
	return d
}
