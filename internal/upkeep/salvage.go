package upkeep

import (
	"cmp"
	"errors"
	"io/fs"

	"mstore/internal/chunk"
	"mstore/internal/lib/fault"
	"mstore/internal/repo"
	"mstore/internal/repo/index"
	"mstore/internal/repo/pack"
)

// mendPacks moves all that is sound out of the damaged packs, replaces the rest,
// and then deletes those that no longer have anything to give.
func (p *repairer) mendPacks() error {
	damaged, err := p.findDefects()
	if err != nil {
		return err
	}
	var damagedCopies []index.Copy
	err = p.writing(func(w *repo.Writer) error {
		for _, s := range damaged {
			lost, err := p.salvage(w, s)
			damagedCopies = append(damagedCopies, lost...)
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
		return nil
	})
	if err == nil {
		err = p.heal(damagedCopies)
	}
	if err != nil {
		return err
	}
	deleted, err := p.sweep(damaged)
	p.DeletedPacks = len(deleted)
	return err
}

// writing runs write with a Writer of its own, and then takes stock again.
func (p *repairer) writing(write func(*repo.Writer) error) error {
	w, err := p.repo.NewWriter(p.ctx)
	if err != nil {
		return err
	}
	defer w.Close()
	if err := write(w); err != nil {
		return err
	}
	if err := w.Seal(); err != nil {
		return err
	}
	return p.update()
}

// findDefects makes the store's marks say what is damaged now, and returns the packs that have any.
func (p *repairer) findDefects() ([]*storedPack, error) {
	found, _, err := scanPacks(p.ctx, p.repo, p.progress)
	if err != nil {
		return nil, err
	}
	marks, err := p.repo.Marks(p.ctx)
	if err != nil {
		return nil, err
	}
	for _, d := range found {
		if err := p.repo.Mark(p.ctx, d.Place); err != nil {
			return nil, err
		}
		delete(marks, d.Place)
	}
	// What passes its checksum was marked by a failed read, or decodes to the wrong bytes.
	if len(marks) > 0 {
		if err := p.retry(marks); err != nil {
			return nil, err
		}
	}
	if err := p.update(); err != nil {
		return nil, err
	}
	return p.sorted(func(s *storedPack) bool {
		if s.hasBadCopy() {
			s.leaving = true
		}
		return s.leaving || s.damage != nil
	}), nil
}

// retry clears marks, and restores the chunks that they were on, which marks those that fail again.
func (p *repairer) retry(marks map[pack.Place]bool) error {
	var files []string
	for suspect := range marks {
		files = append(files, repo.MarkPath(suspect))
	}
	if err := p.deleteFiles(files); err != nil {
		return err
	}
	if err := p.update(); err != nil {
		return err
	}
	var s chunk.Scratch
	for suspect := range marks {
		cp := p.at(suspect)
		if !cp.exists() || cp.object().Kind != pack.Chunk {
			continue
		}
		if err := p.markIfWrong(&s, cp.copy()); err != nil && !repo.IsLoss(err) {
			return err
		}
	}
	return nil
}

func (p *repairer) markIfWrong(s *chunk.Scratch, c index.Copy) error {
	payload, _, err := p.repo.ReadCopy(p.ctx, &c, nil)
	if err != nil {
		return err
	}
	sound, err := p.repo.View(p.ctx).Decodes(s, &c.Entry, payload)
	if err != nil || sound {
		return err
	}
	return p.repo.Mark(p.ctx, c.Place())
}

// salvage copies what is sound in a damaged pack, and returns the copies that are not.
func (p *repairer) salvage(w *repo.Writer, s *storedPack) (lost []index.Copy, err error) {
	copies, err := p.contents(s)
	if err = cmp.Or(err, p.ctx.Err()); err != nil {
		return nil, err
	}
	for _, c := range copies {
		o, known := p.find(c.Key)
		if known && some(o.copies, func(cp storedCopy) bool {
			return cp.crc == c.CRC && cp.depth == c.Depth && !cp.is(bad) && cp.pack.damage == nil && !cp.pack.leaving && !cp.pack.listed
		}) {
			continue // an earlier repair has saved it
		}
		var healed, err error
		if c.Data == nil {
			c.Data, healed, err = p.repo.ReadCopy(p.ctx, &c, nil)
		}
		if healed != nil {
			p.FromParity++
		}
		// A marked chunk that passes its checksum decodes to the wrong bytes.
		wrong := healed == nil && p.marks[c.Place()] && c.Kind == pack.Chunk
		if wrong || errors.Is(err, fault.ErrCorrupt) {
			c.Data = nil
			lost = append(lost, c)
			continue
		}
		if err == nil {
			err = w.PutCopy(c.Entry, c.Data)
		}
		if err != nil {
			return lost, err
		}
	}
	return lost, nil
}

// contents returns a pack's copies in order: from its table, from that as its parity
// has it, from that with one bit corrected, or else from the index.
func (p *repairer) contents(s *storedPack) (copies []index.Copy, err error) {
	table := *s.table()
	if s.records == nil {
		var healed bool
		table, healed = p.repo.HealedTable(p.ctx, s.name)
		if healed {
			p.FromParity++
		} else {
			table, err = pack.RecoverTable(p.ctx, p.repo.Backend(), s.name, s.size)
		}
	}
	if errors.Is(p.repo.AsDamage(p.ctx, s.name, err), fault.ErrCorrupt) {
		return p.repo.Remembered(s.name), nil
	}
	for _, e := range table.Entries {
		copies = append(copies, index.Copy{Pack: s.name, Entry: e})
	}
	return copies, cmp.Or(err, table.CheckKnown())
}
