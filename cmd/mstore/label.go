package main

import (
	"context"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"mstore/internal/lib/fault"
	"mstore/store"
)

func (a *app) label() *cobra.Command {
	var where whereFlags
	var opts store.LabelOptions
	var message string
	cmd := &cobra.Command{
		Use:   "label REF [KEY=VALUE...]",
		Short: "Change a version's labels and message",
		Long:  `Change a version's labels and message. It keeps its root and its place, and no tag moves.`,
		Example: `  mstore label run:step-900 eval=0.71 stage=candidate
  mstore label run:step-900 --rm stage -m "best on the held-out set"`,
		Args:              takes(1, -1),
		ValidArgsFunction: a.completeRefs,
	}
	cmd.RunE = a.withStoreOrRemote(&where, func(ctx context.Context, k storeOrRemote, args []string) (err error) {
		if opts.Set, err = parsePairs("the label", args[1:]); err != nil {
			return err
		}
		if cmd.Flags().Changed("message") {
			opts.Message = &message
		} else if len(opts.Set)+len(opts.Remove) == 0 {
			return fault.Errorf(store.ErrUsage, "label needs KEY=VALUE, --rm or -m; `mstore show %s` shows the labels", args[0])
		}
		info, err := k.Label(ctx, args[0], opts)
		if err != nil {
			return err
		}
		a.warn(k.Warnings())
		return result(a, info, []string{info.Root.String()}, func() {
			a.printf("labelled %s  %s", args[0], info.Root.Short())
			for _, key := range slices.Sorted(maps.Keys(info.Labels)) {
				a.printf("  %s=%s", key, info.Labels[key])
			}
		})
	})
	cmd.Flags().StringArrayVar(&opts.Remove, "rm", nil, "remove the label with this `key` (repeatable)")
	cmd.Flags().StringVarP(&message, "message", "m", "", "replace the message with this `text`")
	where.register(cmd.Flags())
	return cmd
}
