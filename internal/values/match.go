package values

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"mstore/merkle"
)

// A Pair is a tensor of A and its counterpart in B. A side that lacks it is zero.
type Pair struct {
	Set  string // empty unless the two versions have several sets between them
	A, B merkle.Named
}

// Name returns what the tensor is called in B, or else in A.
func (p Pair) Name() string {
	if p.B.Tensor == nil {
		return p.A.Name
	}
	return p.B.Name
}

// Match pairs the tensors of two versions, in the order of their sets and names,
// with numbers in names ordered by value. Sets are paired as merkle.Compare does.
func Match(a, b *merkle.Version) (pairs []Pair) {
	sets := map[string][2][]merkle.Named{}
	lone := len(a.Sets) <= 1 && len(b.Sets) <= 1
	for side, v := range []*merkle.Version{a, b} {
		for _, set := range v.Sets {
			if lone {
				set.Name = ""
			}
			both := sets[set.Name]
			both[side] = set.Tensors
			sets[set.Name] = both
		}
	}
	for _, name := range slices.SortedFunc(maps.Keys(sets), CompareNames) {
		own := matchSet(sets[name][0], sets[name][1])
		for i := range own {
			own[i].Set = name
		}
		slices.SortFunc(own, func(p, q Pair) int { return CompareNames(p.Name(), q.Name()) })
		pairs = append(pairs, own...)
	}
	return pairs
}

// CompareNames orders names so that layers.2 comes before layers.10: where they
// first differ, a shorter run of digits comes before a longer one.
func CompareNames(a, b string) int {
	i := 0
	for i < min(len(a), len(b)) && a[i] == b[i] {
		i++
	}
	digits := func(s string) (n int) {
		for n < len(s) && '0' <= s[n] && s[n] <= '9' {
			n++
		}
		return n
	}
	return cmp.Or(cmp.Compare(digits(a[i:]), digits(b[i:])), strings.Compare(a[i:], b[i:]))
}

// matchSet tries ever looser rules on the tensors that are still single.
func matchSet(a, b []merkle.Named) (pairs []Pair) {
	exact := func(t merkle.Named) []string { return []string{t.Name} }
	whole := func(t merkle.Named) []string { return []string{modernName(t.Name)} }
	content := func(t merkle.Named) []string { return []string{string(t.ID[:])} }
	for _, rule := range [][2]func(merkle.Named) []string{{exact, exact}, {whole, whole}, {whole, unwrappedNames}, {unwrappedNames, whole}, {content, content}} {
		if len(a) == 0 || len(b) == 0 {
			break
		}
		pairs, a, b = matchBy(pairs, a, b, rule[0], rule[1])
	}
	for _, t := range a {
		pairs = append(pairs, Pair{A: t})
	}
	for _, t := range b {
		pairs = append(pairs, Pair{B: t})
	}
	return pairs
}

// matchBy pairs tensors that share a key which no other tensor has, and returns the rest.
func matchBy(pairs []Pair, a, b []merkle.Named, aKeys, bKeys func(merkle.Named) []string) (_ []Pair, restA, restB []merkle.Named) {
	const several = -1
	owners := func(tensors []merkle.Named, keys func(merkle.Named) []string) map[string]int {
		owner := make(map[string]int, len(tensors))
		for i, t := range tensors {
			for _, key := range keys(t) {
				if _, taken := owner[key]; taken {
					owner[key] = several
				} else {
					owner[key] = i
				}
			}
		}
		return owner
	}
	inA, inB, paired := owners(a, aKeys), owners(b, bKeys), make([]bool, len(a))
	for _, t := range b {
		keys := bKeys(t)
		k := slices.IndexFunc(keys, func(key string) bool {
			i, ok := inA[key]
			return ok && i != several && inB[key] != several && !paired[i]
		})
		if k < 0 {
			restB = append(restB, t)
			continue
		}
		pairs, paired[inA[keys[k]]] = append(pairs, Pair{A: a[inA[keys[k]]], B: t}), true
	}
	for i, t := range a {
		if !paired[i] {
			restA = append(restA, t)
		}
	}
	return pairs, restA, restB
}

// modernName spells a norm's parameters as transformers does when it loads an old checkpoint.
func modernName(name string) string {
	if stem, ok := strings.CutSuffix(name, ".gamma"); ok {
		return stem + ".weight"
	} else if stem, ok := strings.CutSuffix(name, ".beta"); ok {
		return stem + ".bias"
	}
	return name
}

// unwrappedNames returns a name without the prefixes that wrappers add, such as
// "module." or "base_model.model.", the longest first.
func unwrappedNames(t merkle.Named) (keys []string) {
	const maxWrappers = 4
	name := modernName(t.Name)
	for range maxWrappers {
		head, tail, ok := strings.Cut(name, ".")
		if !ok || strings.Trim(head, "0123456789") == "" {
			break
		}
		keys, name = append(keys, tail), tail
	}
	return keys
}

// Aligned reports whether value i of one shape is value i of the other, for as
// far as both go: they are equal but for dimensions of 1, or for their number of rows.
func Aligned(a, b []uint64) bool {
	squeezed := func(shape []uint64) []uint64 {
		return slices.DeleteFunc(slices.Clone(shape), func(dim uint64) bool { return dim == 1 })
	}
	return len(a) > 0 && len(b) > 0 && slices.Equal(a[1:], b[1:]) || slices.Equal(squeezed(a), squeezed(b))
}
