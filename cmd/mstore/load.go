package main

import (
	"context"

	"github.com/spf13/cobra"

	"mstore/internal/lib/fault"
	"mstore/merkle"
	"mstore/store"
	"mstore/sync"
)

func (a *app) load() *cobra.Command {
	var opts sync.LoadOptions
	var expect []string
	cmd := &cobra.Command{
		Use:   "load DIR",
		Short: "Add the versions of a bundle to the store",
		Long: `Add the versions of a bundle that "mstore save" wrote. DIR is only read. A missing
or damaged part, or a missing base, is named before anything is written.`,
		Example: `  mstore load /media/usb/base
  mstore load /media/usb/instruct --seed /models/SmolLM2-135M`,
		Args: takes(1, 1),
		RunE: a.run(func(ctx context.Context, args []string) error {
			for _, arg := range expect {
				root, err := merkle.ParseID(arg)
				if err != nil {
					return fault.Errorf(store.ErrUsage, "--expect: %w", err)
				}
				opts.Expect = append(opts.Expect, root)
			}
			s, err := a.store(ctx)
			if err != nil {
				return err
			}
			opts.Progress = a.report()
			return a.transferEach("loaded", args, sync.Options{}, func(dir string) (*sync.Report, error) {
				report, err := sync.Load(ctx, s, dir, opts)
				if err == nil {
					report.Notes = append(report.Notes, s.Warnings()...)
				}
				return report, err
			})
		}),
	}
	cmd.Flags().StringArrayVar(&opts.Seeds, "seed", nil, "take bases that the store lacks from this `path` (repeatable)")
	cmd.Flags().StringArrayVar(&expect, "expect", nil, "load only the version with this `root`, which must be there (repeatable)")
	cmd.Flags().BoolVar(&opts.Force, "force", false, "move tags even if they name other content")
	return cmd
}
