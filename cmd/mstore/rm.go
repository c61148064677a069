package main

import (
	"context"

	"github.com/spf13/cobra"

	"mstore/internal/lib/text"
	"mstore/store"
)

func (a *app) rm() *cobra.Command {
	var where whereFlags
	var opts store.RemoveOptions
	cmd := &cobra.Command{
		Use:   "rm REF...",
		Short: "Remove tags and versions",
		Long: `Remove the tag NAME:TAG, and with its last tag the version; or the version NAME@ROOT.
The tag latest keeps no version alive, and moves to the newest that is left.

Other versions are never harmed, even if they are deltas against this one.
The space comes back with mstore gc. Until then, mstore undo takes the removal back.`,
		Example: `  mstore rm run:step-100 run:step-200
  mstore rm run@3f9c2a71
  mstore rm --all old-run --remote gpu1:models`,
		Args:              takes(1, -1),
		ValidArgsFunction: a.completeRefs,
		RunE: a.withStoreOrRemote(&where, func(ctx context.Context, k storeOrRemote, args []string) error {
			removed, err := k.Remove(ctx, args, opts)
			if err != nil {
				return err
			}
			return a.printRemoved(removed, opts.DryRun)
		}),
	}
	cmd.Flags().BoolVar(&opts.All, "all", false, "let a bare NAME mean all its versions")
	cmd.Flags().BoolVarP(&opts.DryRun, "dry-run", "n", false, "only say what would go")
	where.register(cmd.Flags())
	return cmd
}

func (a *app) printRemoved(r *store.Removed, dryRun bool) error {
	a.warn(r.Notes)
	var roots []string
	for _, v := range r.Versions {
		roots = append(roots, v.Root.String())
	}
	for _, v := range r.Slimmed {
		roots = append(roots, v.From.String())
	}
	if r.Slimmed == nil { // an older remote has no such list
		r.Slimmed = []store.SlimmedVersion{}
	}
	return result(a, r, roots, func() {
		removed, untagged, slimmed := "removed", "untagged", "slimmed"
		if dryRun {
			removed, untagged, slimmed = "would remove", "would untag", "would slim"
		}
		for _, tag := range r.Untagged {
			a.printf("%s %s", untagged, tag)
		}
		for _, v := range r.Versions {
			a.printf("%s %s  %s", removed, v.Ref, v.Root.Short())
		}
		for _, v := range r.Slimmed {
			a.printf("%s %s  %s to %s, %s less", slimmed, v.Ref, v.From.Short(), v.Root.Short(), text.Bytes(v.DroppedBytes))
		}
		if len(roots) > 0 && !dryRun {
			a.printf("%s left; `mstore gc` frees the space", text.Count(r.Kept, "version"))
		} else {
			a.printf("%s left", text.Count(r.Kept, "version"))
		}
	})
}
