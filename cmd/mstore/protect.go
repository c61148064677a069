package main

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"mstore/store"
)

func (a *app) protect() *cobra.Command {
	var where whereFlags
	cmd := &cobra.Command{
		Use:   "protect REF",
		Short: "Keep a tag and its version from being removed or moved",
		Long: `Protect the tag NAME:TAG. Until mstore unprotect, no rm, prune, mv or --force takes
the tag or its version. NAME or NAME@ROOT protects all that version's tags but latest.`,
		Example:           `  mstore protect team/chat:v2`,
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeRefs,
		RunE:              a.setProtection(&where, "protected", storeOrRemote.Protect),
	}
	where.register(cmd.Flags())
	return cmd
}

func (a *app) unprotect() *cobra.Command {
	var where whereFlags
	cmd := &cobra.Command{
		Use:               "unprotect REF",
		Short:             "Let a protected tag be removed or moved again",
		Example:           `  mstore unprotect team/chat:v2`,
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeRefs,
		RunE:              a.setProtection(&where, "unprotected", storeOrRemote.Unprotect),
	}
	where.register(cmd.Flags())
	return cmd
}

func (a *app) setProtection(where *whereFlags, verb string, set func(storeOrRemote, context.Context, string) (*store.Protection, error)) func(*cobra.Command, []string) error {
	return a.withStoreOrRemote(where, func(ctx context.Context, k storeOrRemote, args []string) error {
		p, err := set(k, ctx, args[0])
		if err != nil {
			return err
		}
		a.warn(k.Warnings())
		return result(a, p, []string{p.Root.String()}, func() { a.printf("%s %s  %s", verb, strings.Join(p.Refs, ", "), p.Root.Short()) })
	})
}
