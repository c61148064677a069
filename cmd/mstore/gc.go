package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/text"
	"mstore/store"
)

func (a *app) gc() *cobra.Command {
	var where whereFlags
	var opts store.GCOptions
	var keepRemoved string
	cmd := &cobra.Command{
		Use:   "gc",
		Short: "Free the space that no version needs",
		Long: `Free the space that no version needs. A removed version's chunks stay while deltas
need them, unless coding those deltas anew takes less room. gc makes removals final,
and names them: mstore undo cannot take them back afterwards.

gc writes at most 8 bytes for each byte that it frees, and says how much it has left
for later. --thorough frees that too. --purge leaves no data of removed versions at
all, even where the store then takes more room.

gc runs beside readers and writers, works on a full disk, and may be interrupted.
It stops if it meets anything unreadable.`,
		Example: `  mstore gc -n
  mstore gc --keep-removed 7d
  mstore gc --purge
  mstore gc --remote gpu1:models`,
		Args: takes(0, 0),
		RunE: a.withStoreOrRemote(&where, func(ctx context.Context, k storeOrRemote, _ []string) (err error) {
			if opts.KeepRemoved, err = parseAge("keep-removed", keepRemoved); err != nil {
				return err
			}
			opts.Progress = a.report()
			keepHeapTight()
			c, err := k.GC(ctx, opts)
			if err == nil && c.StoredBytes == 0 {
				err = a.checkNamed(ctx, k)
			}
			if err != nil {
				return err
			}
			a.warn(c.Notes)
			return result(a, c, nil, func() {
				freed, added, deleted, wrote := "freed", "added", "deleted", "wrote"
				if opts.DryRun {
					freed, added, deleted, wrote = "would free", "would add", "delete", "write"
				}
				change := c.FreedBytes
				if change < 0 { // as a purge may
					change, freed = -change, added
				}
				a.printf("%s %s, leaving %s", freed, text.Bytes(change), text.Bytes(c.StoredBytes))
				if c.DeletedPacks > 0 {
					a.printf("  %s %s, %s %s, with %s coded anew", deleted, text.Count(c.DeletedPacks, "pack"), wrote, text.Bytes(c.WrittenBytes), text.Count(c.RecodedChunks, "chunk"))
				}
				if c.DeferredBytes > c.StoredBytes/1000 {
					a.printf("  about %s is not yet worth the rewriting; `mstore gc --thorough` frees it now", text.Bytes(c.DeferredBytes))
				}
				a.printRemovals(c, opts.DryRun)
			})
		}),
	}
	cmd.Flags().BoolVarP(&opts.DryRun, "dry-run", "n", false, "only say what would be freed")
	cmd.Flags().BoolVar(&opts.Unfinished, "unfinished", false, "also free what unfinished writes and transfers hold, without waiting seven days; any still running may fail")
	cmd.Flags().BoolVar(&opts.Thorough, "thorough", false, "free all that can be freed, however much has to be rewritten")
	cmd.Flags().BoolVar(&opts.Purge, "purge", false, "leave no data of removed versions, even if what rests on it then takes more room")
	cmd.Flags().StringVar(&keepRemoved, "keep-removed", "", "keep what was removed within this `time`, such as 7d or 12h, so that undo still works")
	where.register(cmd.Flags())
	return cmd
}

// printRemovals says which removals can no longer be undone, and how many still can.
func (a *app) printRemovals(c *store.Collected, dryRun bool) {
	const named = 5
	made := "made"
	if dryRun {
		made = "would make"
	}
	if len(c.Final) > 0 {
		refs := strings.Join(c.Final[:min(named, len(c.Final))], ", ")
		if len(c.Final) > named {
			refs += fmt.Sprintf(" and %d more", len(c.Final)-named)
		}
		a.printf("  %s the removal of %s final: %s", made, text.Count(len(c.Final), "version"), refs)
	}
	if c.KeptRemoved > 0 {
		a.printf("  kept %s, which `mstore undo` can bring back", text.Count(c.KeptRemoved, "removed version"))
	}
}

// parseAge reads a number of days, such as 7d, or else what [time.ParseDuration] does. No value means zero.
func parseAge(flag, value string) (time.Duration, error) {
	asHours, factor := cmp.Or(value, "0"), time.Duration(1)
	if days, ok := strings.CutSuffix(value, "d"); ok && strings.Trim(days, "0123456789.") == "" {
		asHours, factor = days+"h", 24
	}
	age, err := time.ParseDuration(asHours)
	if err != nil || age < 0 || age > math.MaxInt64/factor {
		return 0, fault.Errorf(store.ErrUsage, "--%s %q is not a time such as 7d, 12h or 30m", flag, value)
	}
	return age * factor, nil
}
