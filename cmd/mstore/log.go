package main

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"mstore/store"
)

func (a *app) log() *cobra.Command {
	var where whereFlags
	cmd := &cobra.Command{
		Use:   "log NAME",
		Short: "Show who changed a model, and when",
		Long: `Show every change to a model, the newest first. The log outlasts the model's versions.
Entries that were written while the store had format 1 do not say who wrote them.`,
		Example:           `  mstore log team/run`,
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeRefs,
		RunE: a.withStoreOrRemote(&where, func(ctx context.Context, k storeOrRemote, args []string) error {
			entries, err := k.Log(ctx, args[0])
			if err != nil {
				return err
			}
			var numbers []string
			rows := [][]string{{"ENTRY", "TIME", "WHO", "OP", "WHAT"}}
			for _, e := range entries {
				what := e.Summary
				if e.UndoneBy > 0 {
					what += fmt.Sprintf(" (undone by %d)", e.UndoneBy)
				}
				numbers = append(numbers, strconv.Itoa(e.Entry))
				rows = append(rows, []string{strconv.Itoa(e.Entry), when(e.Time), cmp.Or(e.Who, "-"), e.Op, what})
			}
			return result(a, struct {
				Name    string           `json:"name"`
				Entries []store.LogEntry `json:"entries"`
			}{args[0], entries}, numbers, func() { a.table(rows) })
		}),
	}
	where.register(cmd.Flags())
	return cmd
}
