package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"mstore/store"
)

func (a *app) prune() *cobra.Command {
	var where whereFlags
	var opts store.PruneOptions
	cmd := &cobra.Command{
		Use:   "prune NAME",
		Short: "Remove the versions that a policy does not keep",
		Long: `Remove the versions of a model, tagged or not, that no rule keeps. A policy that would
keep nothing is refused. The space comes back with mstore gc.

NAME:latest always stays. So does a protected version, one that was given a further tag
with no digit in it, such as best, and one whose --keep-best label is not a number.

With --slim, a version that no rule keeps loses only the files that match. The rest is
a new version, which takes over its tags, its labels and its place.`,
		Example: `  mstore prune run --keep-last 3 --keep-every 10 --keep-best loss:min -n
  mstore prune run --keep-last 2 --slim 'optimizer*'
  mstore prune run --keep-last 5 --remote s3://models/team`,
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeRefs,
		RunE: a.withStoreOrRemote(&where, func(ctx context.Context, k storeOrRemote, args []string) error {
			removed, err := k.Prune(ctx, args[0], opts)
			if err != nil {
				return err
			}
			removed.Notes = append(removed.Notes, lostTagNotes(removed)...)
			return a.printRemoved(removed, opts.DryRun)
		}),
	}
	flags := cmd.Flags()
	flags.IntVar(&opts.KeepLast, "keep-last", 0, "keep the `N` versions that were added last")
	flags.IntVar(&opts.KeepEvery, "keep-every", 0, "keep every `N`th version that the model has ever had")
	flags.StringArrayVar(&opts.KeepBest, "keep-best", nil, "keep the version with the best number under a label: `LABEL:min|max` (repeatable)")
	flags.StringArrayVar(&opts.KeepTag, "keep-tag", nil, "keep the versions with a tag that matches this `glob` (repeatable)")
	flags.StringArrayVar(&opts.Slim, "slim", nil, "remove only the files that match this `glob`, and keep the rest of each version (repeatable)")
	flags.BoolVarP(&opts.DryRun, "dry-run", "n", false, "only say what would go")
	where.register(flags)
	return cmd
}

// lostTagNotes names the pruned versions that had more than a step's one numbered tag.
// The client makes these notes, so that they appear whatever release a remote runs.
func lostTagNotes(r *store.Removed) (notes []string) {
	for _, v := range r.Versions {
		numbered := len(v.Tags) == 1 && strings.ContainsAny(v.Tags[0], "0123456789")
		if len(v.Tags) > 0 && !numbered {
			notes = append(notes, fmt.Sprintf("no rule keeps the version tagged %s; to pin a version, tag it into another model", strings.Join(v.Tags, " and ")))
		}
	}
	return notes
}
