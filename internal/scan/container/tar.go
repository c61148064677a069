package container

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"sync"

	"mstore/internal/scan/array"
	"mstore/internal/scan/tarball"
)

// readTar parses an archive's members as if they were a folder, and returns all their tensors as one set.
func readTar(r *reader) (file File, err error) {
	members, err := tarball.Read(r, r.size)
	if err != nil {
		return file, err
	}
	g := groupOfMembers(r, members)
	if err := g.parseScheme1(nil); err != nil {
		return file, err
	}
	if err := g.parseScheme2(); err != nil {
		return file, err
	}
	qualify := (&set{files: g.sorted}).repeatsName()
	var names array.Names
	for i := range g.entries {
		e := &g.entries[i]
		if e.damage != nil && file.Note == "" {
			file.Note = fmt.Sprintf("its member %q is damaged: %s", e.Path, e.damage.Cause)
		}
		for _, t := range e.file.Tensors {
			t.Offset += members[i].Offset
			if qualify {
				t.Names = qualified(t.Names, e.file.Set, &names)
			}
			file.Tensors = append(file.Tensors, t)
		}
	}
	return file, nil
}

// qualified puts the name of a member's own weight set before each name.
func qualified(names []string, set string, used *array.Names) []string {
	out := make([]string, len(names))
	for i, name := range names {
		out[i] = used.Take(set + "/" + name)
	}
	slices.Sort(out)
	return out
}

// groupOfMembers reads the members one at a time, through the archive's own reader.
func groupOfMembers(archive *reader, members []tarball.Member) *fileGroup {
	inputs, offsets := make([]Input, len(members)), map[string]int64{}
	for i, m := range members {
		inputs[i], offsets[m.Path] = Input{Path: m.Path, Size: m.Size}, m.Offset
	}
	g := newFileGroup(inputs, func(entries []*entry, read func(*entry, *reader)) error {
		for _, e := range entries {
			// The archive's reader waits its turn for a large parse, so this one need not.
			r := &reader{ctx: archive.ctx, r: io.NewSectionReader(archive, offsets[e.Path], e.Size), size: e.Size, largeParse: new(sync.Mutex)}
			read(e, r)
			if r.err != nil {
				archive.err = cmp.Or(archive.err, r.err)
				return r.err
			}
		}
		return nil
	})
	g.inTar = true
	return g
}
