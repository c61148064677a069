package main

import (
	"context"
	"strconv"

	"github.com/spf13/cobra"
)

func (a *app) upgrade() *cobra.Command {
	var where whereFlags
	cmd := &cobra.Command{
		Use:   "upgrade",
		Short: "Give the store the newest format",
		Long: `Give a store that an older release made the newest format. Older releases refuse
the store afterwards, and there is no way back but to push its versions into another store.

It takes a moment, rewrites no packs, and is safe to interrupt and run again.`,
		Example: `  mstore upgrade
  mstore upgrade --remote gpu1:models`,
		Args: takes(0, 0),
		RunE: a.withStoreOrRemote(&where, func(ctx context.Context, k storeOrRemote, _ []string) error {
			u, err := k.Upgrade(ctx)
			if err != nil {
				return err
			}
			a.warn(u.Notes)
			return result(a, u, []string{strconv.Itoa(u.Format)}, func() {
				if u.Changed {
					a.printf("upgraded to format %d; restart any older mstore that serves this store with this one", u.Format)
				} else {
					a.printf("the store has format %d already", u.Format)
				}
			})
		}),
	}
	where.register(cmd.Flags())
	return cmd
}
