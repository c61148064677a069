package checkout

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"mstore/internal/lib/work"
	"mstore/merkle"
)

// This file copies chunks from the files that the folder has, without passing them through mstore. Where the
// disk can share blocks between files, as XFS and Btrfs can, the copies take no room.

// An extent is where a chunk is said to lie in a plain file.
type extent struct {
	path   string
	offset int64
}

// A run is neighbouring chunks of one file that are neighbours in a partial file too.
type run struct {
	from extent
	to   position // of the first
	size int64
}

const (
	maxRun   = 256 << 20 // so that a large file keeps several cores busy
	maxBlock = 64 << 10  // a disk shares only whole blocks, whose size divides this
)

// reuse puts those of the chunks that it can copy from earlier files. Those may have
// changed, so a chunk counts only once it has been read back and hashed.
func (t *Target) reuse(chunks []merkle.Chunk, meter *work.Meter) error {
	extents := t.earlierChunks()
	var copied []position
	for _, c := range chunks {
		if _, ok := extents[c.ID]; ok && t.Wants(c.ID) {
			copied = append(copied, t.placements[c.ID].positions...)
		}
	}
	slices.SortFunc(copied, func(a, b position) int {
		return cmp.Or(cmp.Compare(a.Path, b.Path), cmp.Compare(a.offset, b.offset))
	})
	runs := runsOf(copied, extents)
	if err := work.Each(t.ctx, len(runs), func(_ *struct{}, i int) error { return t.copyRun(runs[i]) }); err != nil {
		return context.Cause(t.ctx) // the chunks are written in the ordinary way, which reports any lasting failure
	}
	return t.readBack(copied, meter)
}

// earlierChunks finds the chunks of the files that stay or go, or with Atomic, of the folder that the link shows.
func (t *Target) earlierChunks() map[merkle.ID]extent {
	if t.opts.ChunksOf == nil {
		return nil
	}
	sums := t.shownFiles()
	for _, l := range t.plan.losses {
		if l.info.Mode().IsRegular() {
			sums[filepath.Join(t.dir, l.name)] = cmp.Or(l.sum, l.recorded.SHA256)
		}
	}
	for _, e := range t.plan.kept {
		sums[filepath.Join(t.dir, e.name)] = e.sum
	}
	extents := map[merkle.ID]extent{}
	for _, path := range slices.Sorted(maps.Keys(sums)) {
		at := extent{path: path}
		for _, c := range t.opts.ChunksOf(sums[path]) {
			if t.Wants(c.ID) {
				extents[c.ID] = at
			}
			at.offset += int64(c.Size)
		}
	}
	return extents
}

// shownFiles returns the recorded SHA-256 of each file behind the link, by its absolute path.
func (t *Target) shownFiles() map[string]merkle.ID {
	sums := map[string]merkle.ID{}
	if !t.opts.Atomic {
		return sums
	}
	shown, err := filepath.EvalSymlinks(t.link)
	if err != nil {
		return sums
	}
	for name, f := range readRecord(shown).Files {
		path := filepath.Join(shown, name)
		if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() {
			sums[path] = f.SHA256
		}
	}
	return sums
}

// runsOf joins positions, which are in order, wherever their extents follow each other too.
func runsOf(positions []position, extents map[merkle.ID]extent) (runs []run) {
	for _, at := range positions {
		from := extents[at.chunk.ID]
		if len(runs) == 0 || !runs[len(runs)-1].goesOnWith(from, at) {
			runs = append(runs, run{from: from, to: at})
		}
		runs[len(runs)-1].size += int64(at.chunk.Size)
	}
	return runs
}

func (r run) goesOnWith(from extent, to position) bool {
	return r.size < maxRun && from == extent{r.from.path, r.from.offset + r.size} && to.output == r.to.output && to.offset == r.to.offset+r.size
}

// copyRun leaves the copying to io.CopyN, which on Linux is copy_file_range.
func (t *Target) copyRun(r run) (err error) {
	from, err := os.Open(r.from.path)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := t.root.OpenFile(r.to.partial, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, to.Close()) }()
	if _, err := from.Seek(r.from.offset, io.SeekStart); err != nil {
		return err
	}
	if _, err := to.Seek(r.to.offset, io.SeekStart); err != nil {
		return err
	}
	head := min(r.size, -r.to.offset&(maxBlock-1))
	tail := (r.size - head) % maxBlock
	for _, size := range []int64{head, r.size - head - tail, tail} {
		if _, err := io.CopyN(to, from, size); err != nil {
			return err
		}
	}
	return nil
}
