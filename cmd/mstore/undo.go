package main

import (
	"context"

	"github.com/spf13/cobra"

	"mstore/internal/lib/fault"
	"mstore/store"
)

func (a *app) undo() *cobra.Command {
	var where whereFlags
	var opts store.UndoOptions
	cmd := &cobra.Command{
		Use:   "undo NAME",
		Short: "Take back a removal or a moved tag",
		Long: `Take back the newest rm, prune or moved tag of a model that has not been taken back yet.
Versions return to their places, with their tags and labels.

This works until gc makes the removal final. mstore gc --keep-removed 7d leaves a week for it.`,
		Example: `  mstore undo team/run
  mstore undo team/run --entry 12`,
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeRefs,
	}
	cmd.RunE = a.withStoreOrRemote(&where, func(ctx context.Context, k storeOrRemote, args []string) error {
		if cmd.Flags().Changed("entry") && opts.Entry < 1 {
			return fault.Errorf(store.ErrUsage, "--entry takes a number from `mstore log`, which start at 1")
		}
		undone, err := k.Undo(ctx, args[0], opts)
		if err != nil {
			return err
		}
		return a.printUndone(undone)
	})
	cmd.Flags().IntVar(&opts.Entry, "entry", 0, "take back the entry with this `number` in the log")
	where.register(cmd.Flags())
	return cmd
}

func (a *app) printUndone(u *store.Undone) error {
	a.warn(u.Notes)
	var roots []string
	for _, v := range u.Restored {
		roots = append(roots, v.Root.String())
	}
	return result(a, u, roots, func() {
		for _, v := range u.Restored {
			a.printf("restored %s  %s", v.Ref, v.Root.Short())
		}
		for _, ref := range u.Retagged {
			a.printf("put back the tag %s", ref)
		}
		if len(u.Restored)+len(u.Retagged) == 0 {
			a.printf("nothing of entry %d (%s) is left to take back", u.Entry, u.Op)
		} else {
			a.printf("took back entry %d (%s)", u.Entry, u.Op)
		}
	})
}
