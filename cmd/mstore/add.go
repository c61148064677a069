package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/text"
	"mstore/store"
)

func (a *app) add() *cobra.Command {
	var opts store.AddOptions
	var labels []string
	var part partFlags
	var dryRun bool
	cmd := &cobra.Command{
		Use:   "add PATH REF",
		Short: "Store a file or folder",
		Long: `Store a file or folder as NAME or NAME:TAG, and make it NAME:latest.

Chunks that the store has cost nothing. The others are kept as deltas against the
closest stored tensor, which mstore finds by content.

With --expect, --manifest or --signature, nothing is added unless the files match.
The check is made on the very bytes that are stored.

With --part, each of N writers adds its own files under one --group ID, and the
version appears when the last part is in. Use a new ID for each attempt.`,
		Example: `  mstore add ./SmolLM2-135M smol:base
  mstore add out/checkpoint-500 team/run:step-500 -m "lr 2e-5" --label loss=1.92
  mstore add ./llama llama --exclude 'original/*'
  mstore add ./work draft --trust-times
  mstore add ./download llama --manifest SHA256SUMS --strict
  mstore add out/rank-3 run:step-500 --part 3/8 --group "$JOB-$RESTARTS-500"`,
		Args: takes(2, 2),
		RunE: a.run(func(ctx context.Context, args []string) (err error) {
			if opts.Labels, err = parseLabels(labels); err != nil {
				return err
			}
			if opts.Part, err = part.parse(); err != nil {
				return err
			}
			s, err := a.store(ctx)
			if err != nil {
				return err
			}
			opts.Progress = a.report()
			if dryRun {
				return a.estimateAdd(ctx, s, args[0], args[1], opts)
			}
			added, err := s.Add(ctx, args[0], args[1], opts)
			if err != nil {
				return err
			}
			a.warn(added.Notes)
			if opts.Part != (store.Part{}) {
				return a.printAddedPart(args[1], opts.Part, added)
			}
			return result(a, added, []string{added.Root.String()}, func() { a.printAdded("added", args[1], added) })
		}),
	}
	addFlags(cmd.Flags(), &opts, &labels)
	cmd.Flags().BoolVarP(&dryRun, "dry-run", "n", false, "only estimate what would be stored, from a sample")
	cmd.Flags().BoolVar(&opts.TrustTimes, "trust-times", false, "do not read files whose size and times are as at the last add with this flag")
	part.register(cmd.Flags())
	return cmd
}

func addFlags(flags *pflag.FlagSet, opts *store.AddOptions, labels *[]string) {
	flags.StringVar(&opts.Base, "base", "", "try this `ref` first as the base for deltas")
	flags.StringVarP(&opts.Message, "message", "m", "", "describe the version with this `text`")
	flags.StringArrayVar(labels, "label", nil, "attach a `key=value` (repeatable)")
	flags.BoolVar(&opts.Force, "force", false, "move the tag even if it names other content")
	expectFlags(flags, &opts.Expected, "expect")
	readFlags(flags, &opts.ReadOptions)
}

func parseLabels(args []string) (map[string]string, error) { return parsePairs("--label", args) }

// parsePairs reads KEY=VALUE arguments, which errors call what.
func parsePairs(what string, args []string) (map[string]string, error) {
	labels := map[string]string{}
	for _, arg := range args {
		key, value, ok := strings.Cut(arg, "=")
		if !ok || key == "" {
			return nil, fault.Errorf(store.ErrUsage, "%s %q is not KEY=VALUE", what, arg)
		}
		if earlier, given := labels[key]; given && earlier != value {
			return nil, fault.Errorf(store.ErrUsage, "%s %s was given as both %q and %q", what, key, earlier, value)
		}
		labels[key] = value
	}
	return labels, nil
}

func (a *app) printAdded(verb, ref string, added *store.Added, more ...[]string) {
	a.printf("%s %s  %s", verb, ref, added.Root)
	a.printSizes(added, more...)
}

func (a *app) printSizes(added *store.Added, more ...[]string) {
	split := fmt.Sprintf("%s identical, %s as deltas, %s new", text.Bytes(added.IdenticalBytes), text.Bytes(added.DeltaBytes), text.Bytes(added.NewBytes))
	if added.UnreadBytes > 0 {
		more = append(more, []string{"  not read", size(added.UnreadBytes), "unchanged since the last add"})
	}
	a.table(slices.Concat(
		[][]string{{"  size", size(added.LogicalBytes), split}}, more,
		[][]string{{"  stored", size(added.StoredBytes), text.Share(added.StoredBytes, added.LogicalBytes)}},
	))
}
