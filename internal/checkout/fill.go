package checkout

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"sync/atomic"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/scan"
	"mstore/internal/source"
	"mstore/merkle"
)

// A placement is everywhere that one chunk goes.
type placement struct {
	positions []position
	done      atomic.Bool
}

// A position is a range of bytes in a partial file.
type position struct {
	*output
	offset int64
	chunk  merkle.Chunk
}

// createPartials creates the partial files, taking over those of an interrupted run.
// They stand at the top of the folder, whose subfolders may not exist yet.
func (t *Target) createPartials() error {
	earlier := map[merkle.ID]string{}
	for name, sum := range t.record.Partials {
		if _, err := t.root.Lstat(name); errors.Is(err, fs.ErrNotExist) {
			delete(t.record.Partials, name) // a later run has taken it over
		} else {
			earlier[sum] = name
		}
	}
	for _, out := range t.outputs {
		if t.plan.kept[out.Path] == nil {
			out.partial = scan.NewPartial()
			t.record.Partials[out.partial] = out.SHA256
		}
	}
	t.record.save()
	var resumed []position
	for _, out := range t.outputs {
		if out.partial == "" {
			continue
		}
		takenOver := scan.IsPartial(earlier[out.SHA256]) && t.root.Rename(earlier[out.SHA256], out.partial) == nil
		size, err := t.createPartial(out)
		if err != nil {
			return t.writeError(out, err)
		}
		for offset, c := range out.Chunks() {
			at := t.want(position{out, offset, c})
			if takenOver && offset < size {
				resumed = append(resumed, at)
			}
		}
	}
	return t.readBack(resumed, new(work.Meter))
}

// createPartial returns the size that the file has already.
func (t *Target) createPartial(out *output) (size int64, err error) {
	file, err := t.root.OpenFile(out.partial, os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	preallocate(file, out.Size)
	return file.Seek(0, io.SeekEnd)
}

func (t *Target) want(at position) position {
	p := t.placements[at.chunk.ID]
	if p == nil {
		p = &placement{}
		t.placements[at.chunk.ID], t.wanted = p, append(t.wanted, at.chunk)
	}
	p.positions = append(p.positions, at)
	return at
}

// Wanted returns the chunks that have not been put, each once, in the order of the files.
func (t *Target) Wanted() []merkle.Chunk { return t.stillWanted(t.wanted) }

func (t *Target) stillWanted(chunks []merkle.Chunk) []merkle.Chunk {
	return slices.DeleteFunc(slices.Clone(chunks), func(c merkle.Chunk) bool { return !t.Wants(c.ID) })
}

// Wants reports whether the chunk is still to be put.
func (t *Target) Wants(id merkle.ID) bool {
	p := t.placements[id]
	return p != nil && !p.done.Load()
}

// fileOf returns the path of a file that a wanted chunk is part of.
func (t *Target) fileOf(id merkle.ID) string { return t.placements[id].positions[0].Path }

// Put writes a chunk, which the caller has checked against its ID, wherever it
// occurs. It is safe for concurrent use.
func (t *Target) Put(id merkle.ID, data []byte) error {
	if !t.Wants(id) {
		return nil
	}
	p := t.placements[id]
	for _, at := range p.positions {
		if len(data) != at.chunk.Size {
			return fault.Errorf(fault.ErrCorrupt, "%q: the tree gives chunk %s %d bytes, and it has %d", at.Path, id.Short(), at.chunk.Size, len(data))
		}
		if err := t.write(at, data); err != nil {
			return t.writeError(at.output, err)
		}
	}
	p.done.Store(true)
	return nil
}

func (t *Target) write(at position, data []byte) error {
	file, err := t.root.OpenFile(at.partial, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(data, at.offset)
	if t.mustSync() {
		startSync(file, at.offset, int64(len(data)))
	}
	return errors.Join(err, file.Close())
}

// Fill puts the given wanted chunks, reading them from src on every core.
func (t *Target) Fill(src source.Source, chunks []merkle.Chunk) error {
	var total int64
	for _, c := range chunks {
		total += int64(c.Size)
	}
	meter := t.opts.Progress.Start("writing", total)
	if err := t.reuse(chunks, meter); err != nil {
		return err
	}
	return source.Reader{Source: src}.AnyOrder(t.ctx, t.stillWanted(chunks), func(id merkle.ID, data []byte, err error) error {
		if err != nil {
			return fmt.Errorf("%q: %w", t.fileOf(id), err)
		}
		defer meter.Add(int64(len(data)))
		return t.Put(id, data)
	})
}
