package main

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"mstore/internal/lib/fault"
	"mstore/store"
	"mstore/sync"
)

func (a *app) estimate() *cobra.Command {
	var opts pushOptions
	var to, from, against string
	var together bool
	cmd := &cobra.Command{
		Use:   "estimate (REF|PATH (--to REMOTE | --from REMOTE | --against REF|PATH) | PATH... --together)",
		Short: "Say what a push or pull would move, or what folders would take",
		Long: `Say what a push or pull would move, and change nothing. Missing chunks are counted
exactly. Their encoded size is exact where the stored bytes can travel as they are,
and otherwise comes from a sample.

With --together, say what the paths would take if they were added to a new store in
this order, and what each would be based on. That reads a sample, and needs no store.`,
		Example: `  mstore estimate smol:instruct --to gpu1:models
  mstore estimate run --from gpu1:models
  mstore estimate ./fine-tune --against ./base
  mstore estimate ./base ./fine-tune ./checkpoints/* --together`,
		Args:              takes(1, -1),
		ValidArgsFunction: a.completeRefs,
		RunE: a.run(func(ctx context.Context, args []string) error {
			opts.DryRun, opts.Force = true, true // a taken tag does not change the cost
			given := slices.DeleteFunc([]string{to, from, against}, func(s string) bool { return s == "" })
			switch {
			case together && (len(given) > 0 || opts.base != "" || opts.Exact):
				return fault.Errorf(store.ErrUsage, "--together goes with none of --to, --from, --against, --base and --exact")
			case together:
				return a.estimateTogether(ctx, args, opts.read)
			case len(args) > 1:
				return fault.WithHint(fault.Errorf(store.ErrUsage, "a transfer is estimated for one version, and %d were given", len(args)), "price several folders with --together")
			case len(given) != 1:
				return fault.Errorf(store.ErrUsage, "give exactly one of --to, --from and --against, or --together")
			case to != "":
				return a.runPush(ctx, to, args, opts)
			case opts.base != "":
				return fault.Errorf(store.ErrUsage, "--base goes with --to")
			case from != "" && filtered(opts.read.Filter):
				err := fault.Errorf(store.ErrUsage, "a version is pulled into a store whole; filters apply to folders")
				return fault.WithHint(err, "estimate a pull into a folder with `mstore pull REMOTE REF -o DIR -n`")
			case from != "":
				return a.runPull(ctx, from, args, pullOptions{FolderOptions: sync.FolderOptions{Options: opts.Options}, reach: opts.reach})
			}
			return a.estimateAgainst(ctx, args[0], against, opts)
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&to, "to", "", "estimate a push to this `remote`")
	flags.StringVar(&from, "from", "", "estimate a pull from this `remote`")
	flags.StringVar(&against, "against", "", "estimate a push to a host that holds only this `path or ref`")
	flags.BoolVar(&together, "together", false, "estimate a new store that holds all of the paths")
	flags.StringVar(&opts.base, "base", "", "with --to, make deltas against this `path or ref`")
	flags.BoolVar(&opts.Exact, "exact", false, "encode every missing chunk instead of a sample")
	readFlags(flags, &opts.read)
	opts.reach.register(flags)
	return cmd
}

func (a *app) estimateAgainst(ctx context.Context, arg, against string, opts pushOptions) error {
	v, err := a.filteredRefOrPath(ctx, arg, opts.read)
	if err != nil {
		return err
	}
	held, err := a.refOrPath(ctx, against, store.ReadOptions{AllowDamaged: true})
	if err != nil {
		return err
	}
	return a.transferEach("would send", []string{arg}, opts.Options, func(string) (*sync.Report, error) {
		return sync.Estimate(ctx, v, held, opts.Options)
	})
}
