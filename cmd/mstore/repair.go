package main

import (
	"context"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"mstore/internal/lib/text"
	"mstore/internal/net/address"
	"mstore/internal/repo/pack"
	"mstore/store"
	"mstore/sync"
)

func (a *app) repair() *cobra.Command {
	var from string
	var reach remoteFlags
	cmd := &cobra.Command{
		Use:   "repair",
		Short: "Rebuild the index, and replace damaged data",
		Long: `Rebuild the index, save what is sound from damaged packs, heal them from parity, and
correct single flipped bits. With --from, fetch whatever else is damaged or missing:
from a remote, or from plain files, which need only have the same bytes somewhere in them.

It removes no version, and ends by verifying the store. If damage is left, the exit code is 4.`,
		Example: `  mstore repair
  mstore repair --from gpu1:models
  mstore repair --from ./SmolLM2-135M`,
		Args: takes(0, 0),
		RunE: a.run(func(ctx context.Context, _ []string) error {
			r, err := a.repairFrom(ctx, from, &reach)
			if err != nil {
				return err
			}
			a.warn(r.Losses)
			if a.json {
				if err := result(a, r, nil, nil); err != nil || r.OK {
					return err
				}
				return errDiffers
			}
			if !a.quiet {
				a.printf("rebuilt the index; mended %s, corrected %s, fetched %s, deleted %s", text.Count(r.Files, "file"),
					text.Count(r.Corrected, "flipped bit"), text.Count(r.Fetched, "object"), text.Count(r.DeletedPacks, "damaged pack"))
				if r.FromParity > 0 {
					a.printf("healed %s from parity", text.Count(r.FromParity, "object"))
				}
				for _, ref := range r.Restored {
					a.printf("brought back %s", ref)
				}
			}
			return a.printDamage(&r.Verdict, "run `mstore repair --from` with a remote or files that have these versions, or `mstore rm` them and repair again")
		}),
	}
	cmd.Flags().StringVar(&from, "from", "", "take good bytes from this `remote or path`")
	reach.register(cmd.Flags())
	return cmd
}

func (a *app) repairFrom(ctx context.Context, from string, reach *remoteFlags) (*store.Repaired, error) {
	s, err := a.existingStore(ctx)
	if err != nil {
		return nil, err
	}
	opts := store.RepairOptions{Progress: a.report()}
	switch {
	case from == "":
	case isPlainFiles(from):
		opts.From, err = store.Hash(ctx, from, store.ReadOptions{AllowDamaged: true, Progress: a.report()})
		if err != nil {
			return nil, err
		}
	default:
		remote, err := a.openRemote(from, reach)
		if err != nil {
			return nil, err
		}
		return remote.Repair(ctx, s, sync.RepairOptions{Progress: a.report()})
	}
	return s.Repair(ctx, opts)
}

// isPlainFiles tells a path from a remote, which may be the folder of a store.
func isPlainFiles(arg string) bool {
	exists := func(name string) bool {
		_, err := os.Stat(filepath.Join(arg, name))
		return err == nil
	}
	return (address.IsPath(arg) || exists("")) && (!exists(pack.Dir) || !exists("format"))
}
