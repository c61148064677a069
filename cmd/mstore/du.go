package main

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"mstore/internal/lib/text"
	"mstore/store"
)

func (a *app) du() *cobra.Command {
	var where whereFlags
	cmd := &cobra.Command{
		Use:   "du [NAME]",
		Short: "Show where the space goes, and what is based on what",
		Long: `Show where the space goes: by model, or for one model by version.

Data that versions share counts as STORED for the one that was added first.
EXCLUSIVE is what nothing else needs, and so the least that rm and gc would free.`,
		Example: `  mstore du
  mstore du smol`,
		Args:              takes(0, 1),
		ValidArgsFunction: a.completeRefs,
		RunE: a.withStoreOrRemote(&where, func(ctx context.Context, k storeOrRemote, args []string) error {
			keepHeapTight()
			u, err := k.Usage(ctx, optional(args))
			if err == nil && u.StoredBytes == 0 {
				err = a.checkNamed(ctx, k)
			}
			if err != nil {
				return err
			}
			return result(a, u, []string{strconv.FormatInt(u.StoredBytes, 10)}, func() { a.printUsage(u, len(args) > 0) })
		}),
	}
	where.register(cmd.Flags())
	return cmd
}

func (a *app) printUsage(u *store.Usage, byVersion bool) {
	rows := [][]string{{"NAME", "LOGICAL", "STORED", "EXCLUSIVE", "BASED ON"}}
	row := func(name string, s store.Sizes, bases []store.Base) {
		rows = append(rows, []string{name, " " + size(s.LogicalBytes), size(s.StoredBytes), "   " + size(s.ExclusiveBytes), describeBases(bases, s.LogicalBytes)})
	}
	for _, m := range u.Models {
		if !byVersion {
			row(m.Name, m.Sizes, m.BasedOn)
			continue
		}
		for _, v := range m.Versions {
			row(v.Ref, v.Sizes, v.BasedOn)
		}
	}
	if len(rows) > 1 {
		a.table(rows)
		a.printf("")
	}
	rows = [][]string{
		{"logical", size(u.LogicalBytes), ""},
		{"  identical", size(u.IdenticalBytes), ""},
		{"  delta", size(u.DeltaBytes), "as " + text.Bytes(u.DeltaStoredBytes)},
		{"  new", size(u.NewBytes), "as " + text.Bytes(u.NewStoredBytes)},
		{"stored", size(u.StoredBytes), text.Share(u.StoredBytes, u.LogicalBytes)},
		{"  removed bases", size(u.RetainedBaseBytes), "that deltas still need"},
	}
	if !byVersion {
		rows = append(rows, []string{"  garbage", size(u.GarbageBytes), "that no version needs"})
	}
	if !byVersion && u.ParityBytes > 0 {
		rows = append(rows, []string{"parity", size(u.ParityBytes), "beside what is stored"})
	}
	a.table(rows)
}

// describeBases names the few that matter most, each with the share that rests on it.
func describeBases(bases []store.Base, whole int64) string {
	const most = 3
	var parts []string
	for i, b := range bases {
		if i == most || i > 0 && b.LogicalBytes*100 < whole {
			parts = append(parts, fmt.Sprintf("%d more", len(bases)-i))
			break
		}
		parts = append(parts, fmt.Sprintf("%s (%s)", cmp.Or(b.Ref, "removed versions"), text.Share(b.LogicalBytes, whole)))
	}
	return strings.Join(parts, ", ")
}
