package repo

import (
	"time"

	"mstore/internal/repo/index"
	"mstore/internal/repo/pack"
)

// This file fills a Writer's packs. One goroutine at a time writes to each, and holds no lock meanwhile.

// Where a pack is closed. A killed transfer loses its open pack, so its packs are smaller.
const (
	packSize         = 32 << 20
	transferPackSize = 8 << 20
	packEntries      = 1 << 17 // keeps the table of tiny objects within its limit
)

// A lane is a series of packs.
type lane int

const (
	mainLane lane = iota
	// spareLane has second copies of chunks: on a distant store, the delta from
	// the version before. Apart, either kind can be read, or dropped, without the other.
	spareLane
	// derivedLane has the copies that take a pack of version 2. Apart, the rest stays readable to the first release.
	derivedLane
	lanes
)

type writtenPack struct {
	*pack.Writer
	copies    []index.Copy
	published bool
	indexed   bool
}

// openPacks are the packs that a lane is filling. There is one, unless the disk is too slow for that.
type openPacks struct {
	idle    []*writtenPack
	count   int   // with those that are being written to
	waiting int   // goroutines that want one
	bytes   int64 // that the lane has been given
}

// Another pack is opened once so many goroutines queue for each that is open, and one of them has for so long.
// The first bytes always go into one, so that a small version does not leave several.
const (
	firstBytes     = transferPackSize
	waitingPerPack = 2
	longWait       = 10 * time.Millisecond
)

// write appends an object to one of the lane's open packs.
func (w *Writer) write(l lane, e pack.Entry, data []byte) error {
	e.CRC = pack.Checksum(data)
	p, err := w.takePack(&w.open[l], e.Version(), len(data))
	if err != nil {
		return w.fail(err)
	}
	c := index.Copy{Pack: p.Name}
	if c.Entry, err = p.Add(e, data); err != nil {
		return w.fail(err)
	}
	if e.Kind != pack.Chunk {
		c.Data = data
	}
	w.remember(l, p, c)
	limit := int64(packSize)
	if !w.transfer.IsZero() {
		limit = transferPackSize
	}
	if p.Size >= limit || len(p.Entries) >= packEntries {
		return w.finish(&w.open[l], p)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.open[l].idle = append(w.open[l].idle, p)
	w.packIdle.Broadcast()
	return nil
}

// takePack returns a pack for size more bytes. It is the caller's alone until it makes it idle again, or finishes it.
func (w *Writer) takePack(open *openPacks, version pack.Version, size int) (*writtenPack, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	open.waiting++
	defer func() {
		open.waiting--
		open.bytes += int64(size)
	}()
	for began := time.Now(); w.failure == nil; {
		if n := len(open.idle); n > 0 {
			p := open.idle[n-1]
			open.idle = open.idle[:n-1]
			return p, nil
		}
		slow := open.bytes > firstBytes && open.waiting > waitingPerPack*open.count && time.Since(began) > longWait
		// A distant store's packs are in memory, and are read in ranges of neighbours.
		if open.count == 0 || slow && !w.repo.Distant() {
			return w.createPack(open, version)
		}
		w.packIdle.Wait()
	}
	return nil, w.failure
}

func (w *Writer) createPack(open *openPacks, version pack.Version) (*writtenPack, error) {
	if len(w.packs) == 0 {
		if err := w.beforeFirstPack(); err != nil {
			return nil, err
		}
	}
	fresh, err := pack.Create(w.ctx, w.packsTo, w.owner, version)
	if err != nil {
		return nil, err
	}
	p := &writtenPack{Writer: fresh}
	w.packs = append(w.packs, p)
	open.count++
	return p, nil
}

func (w *Writer) beforeFirstPack() error {
	parity, err := w.repo.ParityOn(w.ctx)
	if err != nil {
		return err
	}
	w.packsTo = w.repo.backend
	if parity {
		w.packsTo = withParity{w.repo.backend}
	}
	return w.claimOwn()
}

func (w *Writer) remember(l lane, p *writtenPack, c index.Copy) {
	if w.oneWay {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	p.copies = append(p.copies, c)
	if l == spareLane {
		w.spares[c.ID] = p.Name
	} else {
		w.written[c.Key] = &c
	}
}

// finish closes a pack that the caller has taken, and starts making it durable.
func (w *Writer) finish(open *openPacks, p *writtenPack) error {
	if err := p.Finish(); err != nil {
		return w.fail(err)
	}
	p.Entries = nil // the pack has them now
	w.mu.Lock()
	w.pointInto(p)
	w.stored += p.Size
	open.count--
	w.packIdle.Broadcast()
	w.mu.Unlock()
	w.startFlush(p)
	return nil
}

// finishAll closes every open pack. No write may run beside it.
func (w *Writer) finishAll() error {
	for l := range lanes {
		w.mu.Lock()
		idle, err := w.open[l].idle, w.failure
		w.open[l].idle = nil
		w.mu.Unlock()
		if err != nil {
			return w.fail(err)
		}
		for _, p := range idle {
			if err := w.finish(&w.open[l], p); err != nil {
				return err
			}
		}
	}
	return nil
}

// pointInto has written refer to a finished pack's own list, so that no copy is in memory twice.
func (w *Writer) pointInto(p *writtenPack) {
	for i := range p.copies {
		c := &p.copies[i]
		if own := w.written[c.Key]; own != nil && own.Place() == c.Place() {
			w.written[c.Key] = c
		}
	}
}

// startFlush makes a full pack durable while the next one fills.
func (w *Writer) startFlush(p *writtenPack) {
	w.flushing.Go(func() error {
		err := p.Upload.Flush()
		if err == nil && w.eager {
			err = p.Upload.Publish()
			p.published = err == nil
		}
		if err != nil {
			return w.fail(err)
		}
		return nil
	})
}
