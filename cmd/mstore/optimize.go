package main

import (
	"context"

	"github.com/spf13/cobra"

	"mstore/internal/lib/text"
	"mstore/store"
)

func (a *app) optimize() *cobra.Command {
	var opts store.OptimizeOptions
	cmd := &cobra.Command{
		Use:   "optimize [NAME...]",
		Short: "Spend time to save space",
		Long: `Store versions again in less space: those of the named models, or all.

A merged LoRA becomes a low-rank delta, about the size of its adapter. A tensor gets
a better base if one has been added since, and a quantised or resharded copy is predicted
from its source. No root changes, and every file still comes back byte for byte.
It ends with a gc, which frees the old copies.

Other commands may run meanwhile. If it is interrupted, run it again to carry on.`,
		Example: `  mstore optimize -n
  mstore optimize smol-lora
  mstore optimize team/run:step-500`,
		RunE: a.run(func(ctx context.Context, args []string) error {
			s, err := a.existingStore(ctx)
			if err != nil {
				return err
			}
			opts.Names, opts.Progress = args, a.report()
			o, err := s.Optimize(ctx, opts)
			if err != nil {
				return err
			}
			a.warn(o.Notes)
			return result(a, o, nil, func() { a.printOptimized(o, opts.DryRun) })
		}),
	}
	cmd.Flags().BoolVarP(&opts.DryRun, "dry-run", "n", false, "predict the gain from a sample, and change nothing")
	return cmd
}

func (a *app) printOptimized(o *store.Optimized, dry bool) {
	switch {
	case o.FreedBytes == 0 && o.LowRankTensors+o.RebasedTensors+o.DerivedTensors == 0:
		a.printf("nothing to gain")
	case dry:
		a.printf("would free about %s", text.Bytes(o.FreedBytes))
	case o.FreedBytes < 0:
		a.printf("wrote %s; gc can free the old copies once no write needs them", text.Bytes(-o.FreedBytes))
	default:
		a.printf("freed %s", text.Bytes(o.FreedBytes))
	}
	if o.LowRankTensors > 0 {
		a.printf("  %s as low-rank deltas", text.Count(o.LowRankTensors, "tensor"))
	}
	if o.DerivedTensors > 0 {
		a.printf("  %s predicted from another version", text.Count(o.DerivedTensors, "tensor"))
	}
	if o.RebasedTensors > 0 {
		a.printf("  %s on better bases", text.Count(o.RebasedTensors, "tensor"))
	}
}
