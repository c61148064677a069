package store

import (
	"cmp"
	"math"
	"slices"
	"strings"
)

// SelectOptions choose and order versions by their labels.
type SelectOptions struct {
	Where map[string]string // labels that a version must have, with exactly these values
	// Sort is a label. Numbers come first, the lowest at the top, then other values as text, and last the
	// versions without the label. Those that tie stay in their order.
	Sort       string
	Descending bool // puts the highest number, and the last text, first
}

// Select returns those of a list of versions that opts chooses, in the order that it asks for.
func Select(versions []Info, opts SelectOptions) []Info {
	chosen := []Info{}
	for _, v := range versions {
		if hasLabels(v, opts.Where) {
			chosen = append(chosen, v)
		}
	}
	if opts.Sort == "" {
		return chosen
	}
	slices.SortStableFunc(chosen, func(a, b Info) int {
		x, y := sortKeyOf(a, opts.Sort), sortKeyOf(b, opts.Sort)
		byValue := cmp.Or(cmp.Compare(x.number, y.number), strings.Compare(x.text, y.text))
		if opts.Descending {
			byValue = -byValue
		}
		return cmp.Or(cmp.Compare(x.group, y.group), byValue)
	})
	return chosen
}

func hasLabels(v Info, labels map[string]string) bool {
	for key, want := range labels {
		if value, ok := v.Labels[key]; !ok || value != want {
			return false
		}
	}
	return true
}

type sortKey struct {
	group  int // 0 for a number, 1 for other text, 2 for no label
	number float64
	text   string
}

func sortKeyOf(v Info, label string) sortKey {
	value, ok := v.Labels[label]
	if !ok {
		return sortKey{group: 2}
	}
	if number, ok := labelNumber(value); ok && !math.IsNaN(number) {
		return sortKey{number: number}
	}
	return sortKey{group: 1, text: value}
}
