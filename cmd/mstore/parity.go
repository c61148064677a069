package main

import (
	"context"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/text"
	"mstore/store"
)

func (a *app) parity() *cobra.Command {
	var where whereFlags
	cmd := &cobra.Command{
		Use:   "parity [on|off]",
		Short: "Keep parity, which heals a bad sector with no other copy",
		Long: `Keep Reed-Solomon parity beside the packs, old and new. It takes about 2% more space.

A damaged pack then still reads, and repair heals it with no other copy. Parity does
not help if a whole pack or the disk is lost, so it is no backup.

"off" deletes the parity. With no argument, the command says how much there is.`,
		Example: `  mstore parity on
  mstore parity`,
		Args:      takes(0, 1),
		ValidArgs: []string{"on", "off"},
		RunE: a.withStoreOrRemote(&where, func(ctx context.Context, k storeOrRemote, args []string) error {
			p, err := a.switchParity(ctx, k, optional(args))
			if err != nil {
				return err
			}
			a.warn(p.Notes)
			return result(a, p, []string{strconv.FormatInt(p.ParityBytes, 10)}, func() { a.printf("%s", describeParity(p)) })
		}),
	}
	where.register(cmd.Flags())
	return cmd
}

func (a *app) switchParity(ctx context.Context, k storeOrRemote, to string) (*store.Parity, error) {
	if to != "" && to != "on" && to != "off" {
		return nil, fault.Errorf(store.ErrUsage, "parity is on or off, not %q", to)
	}
	if to == "" {
		return k.Parity(ctx)
	}
	return k.SetParity(ctx, to == "on", store.ParityOptions{Progress: a.report()})
}

func describeParity(p *store.Parity) string {
	if !p.On && p.ParityBytes == 0 {
		return "parity is off"
	}
	state := map[bool]string{true: "on", false: "off"}[p.On]
	share := 100 * float64(p.ParityBytes) / float64(max(p.PackBytes, 1))
	return fmt.Sprintf("parity is %s: %s (%.1f%%) for %d of %s", state, text.Bytes(p.ParityBytes), share, p.ProtectedPacks, text.Count(p.Packs, "pack"))
}
