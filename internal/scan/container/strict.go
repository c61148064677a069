package container

import (
	"context"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"mstore/internal/scan/gguf"
	"mstore/safetensors"
)

// Checking an index strictly holds all its entries in memory, so it has lower limits.
const (
	maxStrictIndex   = 128 << 20
	maxStrictEntries = 1 << 20
)

// A Flaw is a breach of a format's strict rules. Loaders put up with some of
// them, and then do not all see the same model.
type Flaw struct {
	Path   string
	Tensor string // empty if it is the file's as a whole
	Cause  string
}

// Strict returns the flaws of the inputs, sorted by path. Damage counts as one.
// The arguments and the error are those of [Inspect].
func Strict(ctx context.Context, inputs []Input, excluded func(path string) bool) ([]Flaw, error) {
	g := newFileGroup(inputs, inParallel(ctx))
	if err := g.parseScheme1(excluded); err != nil {
		return nil, err
	}
	entries, byPath := g.sorted, g.byPath
	err := g.each(entries, func(e *entry, r *reader) {
		if e.damage != nil {
			e.flaw("", "%s", e.damage.Cause)
		}
		switch {
		case e.index != nil && e.index.items == nil:
			e.checkIndex(r, byPath)
		case e.file.Format == formatGGUF:
			e.checkGGUF(r)
		case e.damage == nil:
			e.checkFile(r)
		}
	})
	if err != nil {
		return nil, err
	}
	for _, s := range groupShards(entries) {
		s.checkNames()
	}
	if err := g.parseScheme2(); err != nil {
		return nil, err
	}
	var flaws []Flaw
	for _, e := range entries {
		switch {
		case !e.unchecked:
		case e.absentTensors > 0:
			e.flaw("", "the external data of %d of its tensors is missing", e.absentTensors)
		case e.file.Note != "":
			e.flaw("", "its tensors cannot be checked: %s", e.file.Note)
		}
		flaws = append(flaws, e.flaws...)
	}
	return flaws, nil
}

func (e *entry) flaw(tensor, format string, args ...any) {
	e.flaws = append(e.flaws, Flaw{e.Path, tensor, fmt.Sprintf(format, args...)})
}

// checkFile adds to what the parsers demand anyway: that sizes fit shapes, and
// that a safetensors file's tensors cover its data exactly.
func (e *entry) checkFile(r *reader) {
	if e.trailing > 0 {
		e.flaw("", "%d bytes follow the end of its data", e.trailing)
	}
	if e.file.Format != formatSafetensors {
		if e.expectsWeights() && startsLikeSafetensors(r.head()) {
			if _, err := safetensors.ReadLayout(r, e.Size); err != nil {
				e.flaw("", "%v", err)
				return
			}
		}
		e.unchecked = e.file.Format == "" && e.file.Note != "" && e.expectsWeights()
		return
	}
	h, err := safetensors.ReadLayout(r, e.Size)
	if err != nil {
		e.flaw("", "%v", err)
		return
	}
	for _, name := range h.Repeated {
		e.flaw(name, "the header gives this name more than once")
	}
	for _, t := range h.Tensors {
		if !safetensors.KnownDType(t.DType) {
			e.flaw(t.Name, "the dtype %q is unknown", t.DType)
		}
	}
}

// checkGGUF allows only padding before, between and after the tensors.
func (e *entry) checkGGUF(r *reader) {
	data, alignment, err := gguf.Alignment(r, e.Size)
	if err != nil {
		e.flaw("", "%v", err)
		return
	}
	if first := e.file.Tensors[0]; first.Offset > data {
		e.flaw(first.Names[0], "%d bytes that belong to no tensor come before it", first.Offset-data)
	}
	for i, t := range e.file.Tensors {
		if strings.HasPrefix(t.DType, "GGML_") {
			e.flaw(t.Names[0], "the dtype %q is unknown", t.DType)
		}
		next := e.Size
		if i+1 < len(e.file.Tensors) {
			next = e.file.Tensors[i+1].Offset
		}
		if gap := next - t.Offset - t.Size; gap >= alignment {
			e.flaw(t.Names[0], "%d bytes that belong to no tensor follow it", gap)
		}
	}
}

// checkIndex demands that a JSON index and its shards have the same tensors in the same files.
func (e *entry) checkIndex(r *reader, byPath map[string]*entry) {
	if e.Size > maxStrictIndex || e.index.entries > maxStrictEntries {
		e.flaw("", "it cannot be checked: it has over %d bytes or over %d entries", maxStrictIndex, maxStrictEntries)
		return
	}
	parsed, err := safetensors.ReadIndex(io.NewSectionReader(r, 0, e.Size))
	if err != nil {
		e.flaw("", "%v", err)
		return
	}
	for _, name := range parsed.Repeated {
		e.flaw(name, "the index gives this name more than once")
	}
	type place struct{ shard, tensor string }
	held := make(map[place]bool)
	for _, shard := range e.shardsAndSiblings(parsed, byPath) {
		for _, t := range shard.file.Tensors {
			for _, name := range t.Names {
				name = strings.TrimSuffix(name, "#storage")
				held[place{shard.Path, name}] = true
				listed, ok := parsed.WeightMap[name]
				if !ok || path.Join(path.Dir(e.Path), listed) != shard.Path {
					e.flaw(name, "it is in %q, where the index does not place it", shard.Path)
				}
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(parsed.WeightMap)) {
		shard := byPath[path.Join(path.Dir(e.Path), parsed.WeightMap[name])]
		if shard != nil && shard.damage == nil && !held[place{shard.Path, name}] {
			e.flaw(name, "the index places it in %q, which lacks it", shard.Path)
		}
	}
	if e.damage == nil {
		for _, name := range e.index.someMissing {
			e.flaw("", "lists the shard %q, which is missing", name)
		}
	}
}

// shardsAndSiblings returns the files that an index lists, and those that it
// ought to, since their names differ from a listed one's only in the shard's number.
func (e *entry) shardsAndSiblings(parsed *safetensors.Index, byPath map[string]*entry) (shards []*entry) {
	patterns := make(map[string]bool)
	for _, name := range parsed.Shards() {
		if _, pattern, ok := splitShard(shardPath(path.Dir(e.Path), name)); ok {
			patterns[pattern] = true
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byPath)) {
		_, listed := slices.BinarySearch(e.index.shards, name)
		_, pattern, _ := splitShard(name)
		if listed || patterns[pattern] {
			shards = append(shards, byPath[name])
		}
	}
	return shards
}

// checkNames finds the names that two shards share.
func (s *set) checkNames() {
	first := make(map[string]*entry)
	for _, e := range s.files {
		for _, t := range e.file.Tensors {
			for _, name := range t.Names {
				if other := first[name]; other != nil {
					e.flaw(name, "the shard %q has this name too", other.Path)
				} else {
					first[name] = e
				}
			}
		}
	}
}
