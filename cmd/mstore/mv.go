package main

import (
	"context"

	"github.com/spf13/cobra"

	"mstore/internal/lib/text"
)

func (a *app) mv() *cobra.Command {
	var where whereFlags
	cmd := &cobra.Command{
		Use:   "mv NAME NEW",
		Short: "Give a model another name",
		Long: `Give a model another name. Its versions keep their order, tags and labels, and no data
is read. If mv is interrupted, the model may have both names: run it again.`,
		Example:           `  mstore mv run team/run`,
		Args:              takes(2, 2),
		ValidArgsFunction: a.completeRefs,
		RunE: a.withStoreOrRemote(&where, func(ctx context.Context, k storeOrRemote, args []string) error {
			moved, err := k.Move(ctx, args[0], args[1])
			if err != nil {
				return err
			}
			a.warn(k.Warnings())
			return result(a, moved, nil, func() {
				a.printf("moved %s from %s to %s", text.Count(moved.Versions, "version"), moved.From, moved.To)
			})
		}),
	}
	where.register(cmd.Flags())
	return cmd
}
