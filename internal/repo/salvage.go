package repo

import (
	"cmp"
	"errors"
	"io/fs"
	"slices"

	"mstore/internal/lib/fault"
	"mstore/internal/repo/index"
	"mstore/internal/repo/pack"
	"mstore/internal/source"
)

// mendPacks moves all that is sound out of the damaged packs, replaces the rest,
// and then deletes those that no longer have anything to give.
func (p *repairer) mendPacks() error {
	damaged, err := p.findDefects()
	if err != nil {
		return err
	}
	var scraps []index.Copy
	err = p.writing(func(w *Writer) error {
		for _, s := range damaged {
			bad, err := p.salvage(w, s)
			if scraps = append(scraps, bad...); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
		return nil
	})
	if err == nil {
		err = p.heal(scraps)
	}
	if err != nil {
		return err
	}
	deleted, err := p.sweep(damaged)
	p.DeletedPacks = len(deleted)
	return err
}

// writing runs write with a Writer of its own, and then takes stock again.
func (p *repairer) writing(write func(*Writer) error) error {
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
func (p *repairer) findDefects() ([]*shelf, error) {
	found, _, err := p.repo.scanPacks(p.ctx, p.progress)
	if err != nil {
		return nil, err
	}
	marks, err := p.repo.marks(p.ctx)
	if err != nil {
		return nil, err
	}
	for _, d := range found {
		if err := p.repo.mark(p.ctx, d.place); err != nil {
			return nil, err
		}
		delete(marks, d.place)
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
	return p.sorted(func(s *shelf) bool {
		if slices.ContainsFunc(s.copies, func(h held) bool { return h.bad }) {
			s.leaving = true
		}
		return s.leaving || s.damage != nil
	}), nil
}

// retry clears marks, and restores the chunks that they were on, which marks those that fail again.
func (p *repairer) retry(marks map[place]bool) error {
	var files []string
	for suspect := range marks {
		files = append(files, suspect.markPath())
	}
	if err := p.deleteFiles(files); err != nil {
		return err
	}
	if err := p.update(); err != nil {
		return err
	}
	var s source.Scratch
	for suspect := range marks {
		h := p.at(suspect)
		if h == nil || h.Kind != pack.Chunk {
			continue
		}
		c := h.copy()
		payload, err := pack.Read(p.ctx, p.repo.backend, c.Pack, &c.Entry, nil)
		if err == nil {
			var sound bool
			if sound, err = p.repo.View(p.ctx).decodes(&s, &c.Entry, payload); err == nil && !sound {
				err = p.repo.mark(p.ctx, suspect)
			}
		}
		if err != nil && !isLoss(err) {
			return err
		}
	}
	return nil
}

// salvage copies what is sound in a damaged pack, and returns the copies that are not.
func (p *repairer) salvage(w *Writer, s *shelf) (bad []index.Copy, err error) {
	copies, err := p.contents(s)
	if err = cmp.Or(err, p.ctx.Err()); err != nil {
		return nil, err
	}
	for _, c := range copies {
		o := p.find(c.Key)
		if o != nil && slices.ContainsFunc(o.copies, func(h *held) bool {
			return h.crc == c.CRC && h.depth == c.Depth && !h.bad && h.shelf.damage == nil && !h.shelf.leaving && !h.shelf.listed
		}) {
			continue // an earlier repair has saved it
		}
		if c.Data == nil {
			c.Data, err = pack.Read(p.ctx, p.repo.backend, c.Pack, &c.Entry, nil)
		} else {
			err = nil
		}
		if errors.Is(err, fault.ErrCorrupt) || p.marks[place{c.Pack, c.Offset}] && c.Kind == pack.Chunk {
			c.Data = nil
			bad = append(bad, c)
			continue
		}
		if err == nil {
			err = w.write(mainLane, c.Entry, c.Data)
		}
		if err != nil {
			return bad, err
		}
	}
	return bad, nil
}

// contents returns a pack's copies in order: from its table, from that with one
// bit corrected, or else from the index.
func (p *repairer) contents(s *shelf) (copies []index.Copy, err error) {
	table := *s.table()
	if s.copies == nil {
		table, err = pack.RecoverTable(p.ctx, p.repo.backend, s.name, s.size)
	}
	if errors.Is(err, fault.ErrCorrupt) {
		remembered, err := p.repo.index.Load().Remembered([]pack.Name{s.name})
		if err != nil || len(remembered) == 0 {
			return nil, nil
		}
		return slices.SortedFunc(slices.Values(remembered[0].Copies), func(a, b index.Copy) int { return cmp.Compare(a.Offset, b.Offset) }), nil
	}
	for _, e := range table.Entries {
		copies = append(copies, index.Copy{Pack: s.name, Entry: e})
	}
	return copies, err
}
