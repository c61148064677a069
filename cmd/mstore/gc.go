package main

import (
	"context"

	"github.com/spf13/cobra"

	"mstore/internal/lib/text"
	"mstore/store"
)

func (a *app) gc() *cobra.Command {
	var where whereFlags
	var opts store.GCOptions
	cmd := &cobra.Command{
		Use:   "gc",
		Short: "Free the space that no version needs",
		Long: `Free the space that no version needs. A removed version's chunks stay while deltas
need them, unless coding those deltas anew takes less room.

gc runs beside readers and writers, works on a full disk, and may be interrupted.
It stops if it meets anything unreadable.`,
		Example: `  mstore gc -n
  mstore gc --remote gpu1:models`,
		Args: takes(0, 0),
		RunE: a.withStoreOrRemote(&where, func(ctx context.Context, k storeOrRemote, _ []string) error {
			opts.Progress = a.report()
			c, err := k.GC(ctx, opts)
			if err == nil && c.StoredBytes == 0 {
				err = a.checkNamed(ctx, k)
			}
			if err != nil {
				return err
			}
			a.warn(c.Notes)
			return result(a, c, nil, func() {
				freed, deleted, wrote := "freed", "deleted", "wrote"
				if opts.DryRun {
					freed, deleted, wrote = "would free", "delete", "write"
				}
				a.printf("%s %s, leaving %s", freed, text.Bytes(c.FreedBytes), text.Bytes(c.StoredBytes))
				if c.DeletedPacks > 0 {
					a.printf("  %s %s, %s %s, with %s coded anew", deleted, text.Count(c.DeletedPacks, "pack"), wrote, text.Bytes(c.WrittenBytes), text.Count(c.RecodedChunks, "chunk"))
				}
			})
		}),
	}
	cmd.Flags().BoolVarP(&opts.DryRun, "dry-run", "n", false, "only say what would be freed")
	cmd.Flags().BoolVar(&opts.Unfinished, "unfinished", false, "also free what unfinished writes and transfers hold, without waiting seven days; any still running may fail")
	where.register(cmd.Flags())
	return cmd
}
