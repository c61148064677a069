package main

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"mstore/internal/repo/catalog"
	"mstore/store"
)

// oldestFirst returns the indexes of refs in the order to send them in. The versions of each model go as the
// sender has them, so that the receiver gets the same history. A ref that the sender lacks goes after the others of its model.
func oldestFirst(ctx context.Context, refs []string, sender versionLister) []int {
	order, parsed := make([]int, len(refs)), make([]catalog.Ref, len(refs))
	places := map[string][]int{} // of each model's refs
	for i, arg := range refs {
		order[i] = i
		if ref, err := catalog.ParseRef(arg); err == nil {
			parsed[i], places[ref.Name] = ref, append(places[ref.Name], i)
		}
	}
	for name, own := range places {
		if len(own) == 1 {
			continue
		}
		versions, _ := sender(ctx, name) // the transfer reports a failure
		age := map[int]int{}
		for _, i := range own {
			age[i] = slices.IndexFunc(versions, func(v store.Info) bool { return isNamedBy(v, parsed[i]) })
		}
		for n, i := range slices.SortedStableFunc(slices.Values(own), func(a, b int) int { return age[b] - age[a] }) {
			order[own[n]] = i
		}
	}
	return order
}

func isNamedBy(v store.Info, ref catalog.Ref) bool {
	if ref.Root != "" {
		return strings.HasPrefix(v.Root.String(), ref.Root)
	}
	return slices.Contains(v.Tags, cmp.Or(ref.Tag, catalog.Latest))
}
