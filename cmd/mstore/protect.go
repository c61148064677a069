package main

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"mstore/store"
)

func (a *app) protect() *cobra.Command {
	return &cobra.Command{
		Use:   "protect REF",
		Short: "Keep a tag and its version from being removed or moved",
		Long: `Protect the tag NAME:TAG. Until mstore unprotect, no rm, prune, mv or --force takes
the tag or its version. NAME or NAME@ROOT protects all that version's tags but latest.`,
		Example:           `  mstore protect team/chat:v2`,
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeRefs,
		RunE:              a.withStore(a.setProtection("protected", (*store.Store).Protect)),
	}
}

func (a *app) unprotect() *cobra.Command {
	return &cobra.Command{
		Use:               "unprotect REF",
		Short:             "Let a protected tag be removed or moved again",
		Example:           `  mstore unprotect team/chat:v2`,
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeRefs,
		RunE:              a.withStore(a.setProtection("unprotected", (*store.Store).Unprotect)),
	}
}

func (a *app) setProtection(verb string, set func(*store.Store, context.Context, string) (*store.Protection, error)) storeCommand {
	return func(ctx context.Context, s *store.Store, args []string) error {
		p, err := set(s, ctx, args[0])
		if err != nil {
			return err
		}
		a.warn(s.Warnings())
		return result(a, p, []string{p.Root.String()}, func() { a.printf("%s %s  %s", verb, strings.Join(p.Refs, ", "), p.Root.Short()) })
	}
}
