package view

import (
	"cmp"
	"slices"
	"strings"
)

// Names only say which tensors to look at first.

// A name is a tensor's, in its parts: "layers.3.experts.10.up" has the numbers "3.10" and the words "layers.experts.up".
type name struct{ numbers, words string }

func splitName(s string) name {
	isDigit := func(r rune) bool { return '0' <= r && r <= '9' }
	var numbers, words []string
	for part := range strings.FieldsFuncSeq(s, func(r rune) bool { return strings.ContainsRune("._/-", r) }) {
		word := strings.TrimRightFunc(part, isDigit)
		if word != "" {
			words = append(words, word)
		}
		if word != part {
			numbers = append(numbers, part[len(word):])
		}
	}
	return name{strings.Join(numbers, "."), strings.Join(words, ".")}
}

// layer returns the first of the numbers.
func (n name) layer() string {
	layer, _, _ := strings.Cut(n.numbers, ".")
	return layer
}

// byNumbers puts layer 9 before layer 10.
func byNumbers(a, b *tensor) int {
	return slices.CompareFunc(strings.Split(a.name.numbers, "."), strings.Split(b.name.numbers, "."), func(x, y string) int {
		return cmp.Or(len(x)-len(y), strings.Compare(x, y))
	})
}

// likeness counts the words of other that begin or end one of n's words, or the other way round, as "q" does "qkv".
func (n name) likeness(other name) (score int) {
	for theirs := range strings.SplitSeq(other.words, ".") {
		best := 0
		for ours := range strings.SplitSeq(n.words, ".") {
			if ours == theirs {
				best = 2
			} else if strings.HasPrefix(ours, theirs) || strings.HasPrefix(theirs, ours) || strings.HasSuffix(ours, theirs) {
				best = max(best, 1)
			}
		}
		score += best
	}
	return score
}

// So many tensors count as likely, out of at most so many from each group of names.
const (
	maxLikely = 12
	maxGroup  = 512
)

// likely returns the usable tensors whose names suggest them for the sample, the best first.
func (s *search) likely() []*tensor {
	type ranked struct {
		*tensor
		rank int
	}
	var found []ranked
	seen := map[*tensor]bool{}
	groups := [][]*tensor{s.list.byNumbers[s.name.numbers], s.list.byLayer[s.name.layer()], s.list.byNumbers[""], s.list.byLayer["0"]}
	if s.name.numbers != "" {
		groups = groups[:3] // only a stack of layers starts with layer 0
	}
	for i, group := range groups {
		for _, t := range group[:min(len(group), maxGroup)] {
			if seen[t] || !s.usable(t) || !s.sharesASide(t) {
				continue
			}
			seen[t] = true
			rank := 2*s.name.likeness(t.name) - 3*i
			if t.len == s.len {
				rank += 3
			}
			if t.name == s.name {
				rank += 100
			}
			found = append(found, ranked{t, rank})
		}
	}
	slices.SortStableFunc(found, func(a, b ranked) int { return b.rank - a.rank })
	var best []*tensor
	for _, r := range found[:min(len(found), maxLikely)] {
		best = append(best, r.tensor)
	}
	return best
}

// neighbours returns the tensors that are likely to follow t in a stack or a flat partition:
// its like in the next shard, expert or layer, and the others of either's layer.
func (l *tensorList) neighbours(t *tensor) (found []*tensor) {
	alike := l.byWords[t.name.words]
	first, _ := slices.BinarySearchFunc(alike, t, byNumbers)
	next := first + slices.Index(alike[first:], t) + 1
	group := func(of *tensor) []*tensor {
		g := l.byNumbers[of.name.numbers]
		return g[:min(len(g), 2*maxLikely)]
	}
	if next == len(alike) {
		return group(t)
	}
	return slices.Concat(alike[next:next+1], group(t), group(alike[next]))
}
