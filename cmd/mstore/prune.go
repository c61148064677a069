package main

import (
	"context"

	"github.com/spf13/cobra"

	"mstore/store"
)

func (a *app) prune() *cobra.Command {
	var where keeperFlags
	var opts store.PruneOptions
	cmd := &cobra.Command{
		Use:   "prune NAME",
		Short: "Remove the versions that a policy does not keep",
		Long: `Remove the versions of a model, tagged or not, that no rule keeps. NAME:latest always
stays. A policy that would keep nothing is refused. The space comes back with mstore gc.`,
		Example: `  mstore prune run --keep-last 3 --keep-every 10 --keep-best loss:min -n
  mstore prune run --keep-last 5 --remote s3://models/team`,
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeRefs,
		RunE: a.withKeeper(&where, func(ctx context.Context, k keeper, args []string) error {
			removed, err := k.Prune(ctx, args[0], opts)
			if err != nil {
				return err
			}
			return a.printRemoved(removed, opts.DryRun)
		}),
	}
	flags := cmd.Flags()
	flags.IntVar(&opts.KeepLast, "keep-last", 0, "keep the `N` versions that were added last")
	flags.IntVar(&opts.KeepEvery, "keep-every", 0, "keep every `N`th version that the model has ever had")
	flags.StringArrayVar(&opts.KeepBest, "keep-best", nil, "keep the version with the best number under a label: `LABEL:min|max` (repeatable)")
	flags.BoolVarP(&opts.DryRun, "dry-run", "n", false, "only say what would go")
	where.register(flags)
	return cmd
}
