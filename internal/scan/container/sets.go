package container

import (
	"cmp"
	"path"
	"slices"
	"strconv"
)

// set is files whose tensors load together.
type set struct {
	name     string // the name that it asks for
	fallback string // its name if another set gets that one
	files    []*entry
}

// assignSets gives every file with tensors the unique name of its weight set.
// The entries are sorted by path.
func assignSets(entries []*entry) {
	var sets []*set
	for _, s := range groupShards(entries) {
		if !s.repeatsName() {
			sets = append(sets, s)
			continue
		}
		for _, e := range s.files {
			sets = append(sets, single(e))
		}
	}
	// A contested name goes to the copy that loaders prefer.
	slices.SortFunc(sets, func(a, b *set) int {
		return cmp.Or(cmp.Compare(a.rank(), b.rank()), cmp.Compare(a.files[0].Path, b.files[0].Path))
	})
	taken := make(map[string]bool)
	var losers []*set
	for _, s := range sets {
		if taken[s.name] {
			losers = append(losers, s)
		}
		taken[s.name] = true
	}
	for _, s := range losers {
		s.name = s.fallback
		for n := 2; taken[s.name]; n++ {
			s.name = s.fallback + "~" + strconv.Itoa(n)
		}
		taken[s.name] = true
	}
	for _, s := range sets {
		for _, e := range s.files {
			e.file.Set = s.name
			if s.name == "" || !validName(s.name) {
				e.plain("its path is too long, or not UTF-8, to name a weight set")
			}
		}
	}
}

func single(e *entry) *set {
	return &set{name: withoutExtension(e.Path), fallback: e.Path, files: []*entry{e}}
}

// groupShards returns the sets that indexes and file names suggest.
func groupShards(entries []*entry) []*set {
	type key struct{ kind, id string }
	var sets []*set
	groups := make(map[key]*set)
	join := func(e *entry, k key, name, fallback string) {
		if groups[k] == nil {
			groups[k] = &set{name: name, fallback: fallback}
			sets = append(sets, groups[k])
		}
		groups[k].files = append(groups[k].files, e)
	}
	for _, e := range entries {
		if len(e.file.Tensors) == 0 {
			continue
		}
		whole, pattern, isShard := splitShard(e.Path)
		switch dir := path.Dir(e.Path); {
		case e.model != nil:
			join(e, key{"model", e.model.Path}, withoutExtension(e.model.Path), e.model.Path)
		case e.file.Format == formatNPY && dir == ".":
			join(e, key{"arrays", dir}, "arrays", "*.npy")
		case e.file.Format == formatNPY:
			join(e, key{"arrays", dir}, dir, dir+"/*.npy")
		case e.isDistcp() && dir == ".":
			join(e, key{"folder", dir}, "checkpoint", "*.distcp")
		case e.isDistcp():
			join(e, key{"folder", dir}, dir, dir+"/*.distcp")
		case e.listedBy != nil:
			join(e, key{"index", e.listedBy.Path}, indexSetName(e.listedBy.Path), e.listedBy.Path)
		case isShard:
			join(e, key{"pattern", pattern}, cmp.Or(withoutExtension(whole), pattern), pattern)
		default:
			sets = append(sets, single(e))
		}
	}
	return sets
}

func (s *set) repeatsName() bool {
	if len(s.files) == 1 {
		return false
	}
	seen := make(map[string]bool)
	for _, e := range s.files {
		for _, t := range e.file.Tensors {
			for _, name := range t.Names {
				if seen[name] {
					return true
				}
				seen[name] = true
			}
		}
	}
	return false
}

// rank puts safetensors first and scheme 2's formats last, and then one file before shards.
func (s *set) rank() int {
	rank := 0
	switch format := s.files[0].file.Format; {
	case isScheme2Format(format):
		rank = 4
	case format != formatSafetensors:
		rank = 2
	}
	if len(s.files) > 1 {
		rank++
	}
	return rank
}
