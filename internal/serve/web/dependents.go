package web

import (
	"cmp"
	"slices"

	"mstore/internal/values"
)

// A dependent is a version, and one that it is based on.
type dependent struct {
	*versionUsage
	Base *versionUsage
}

// Kind says in the glossary's words how it is stored.
func (d dependent) Kind() string {
	switch {
	case d.Derived:
		return "derived copy"
	case d.Delta:
		return "delta"
	}
	return "same chunks"
}

// dependentsOf lists each version that is based on any of those given, with the one that it takes most from.
func dependentsOf(bases ...*versionUsage) (all []dependent) {
	given, seen := map[*versionUsage]bool{}, map[*versionUsage]bool{}
	for _, b := range bases {
		given[b] = true
	}
	for _, b := range bases {
		for _, d := range b.Dependents {
			if !seen[d] {
				main := slices.IndexFunc(d.Bases, func(b base) bool { return given[b.versionUsage] })
				all, seen[d] = append(all, dependent{d, d.Bases[main].versionUsage}), true
			}
		}
	}
	return all
}

func dependentTable() table[dependent] {
	byRef := func(a, b dependent) int { return values.CompareNames(a.Ref, b.Ref) }
	return table[dependent]{
		name: "dependents", rows: shortRows, sort: "name",
		text: func(d dependent) string { return d.Ref + " " + d.Kind() },
		orders: map[string]func(a, b dependent) int{
			"name":    byRef,
			"kind":    by(dependent.Kind),
			"base":    func(a, b dependent) int { return cmp.Or(values.CompareNames(a.Base.Ref, b.Base.Ref), byRef(a, b)) },
			"logical": by(func(d dependent) int64 { return d.Logical }),
			"stored":  by(func(d dependent) int64 { return d.Stored }),
		},
	}
}
