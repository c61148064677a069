package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"mstore/internal/lib/fault"
	"mstore/internal/net/address"
	"mstore/store"
)

func (a *app) verify() *cobra.Command {
	var where whereFlags
	var onDisk pathCheck
	cmd := &cobra.Command{
		Use:   "verify [REF] [PATH]",
		Short: "Check a store, a version, or files on disk",
		Long: `With no argument, read every byte of the store, and restore every version. With a REF,
restore that version. No cache is trusted, and each root is derived again from the bytes.
Damage is named by version, file, tensor and chunk, and the exit code is then 4.

With a PATH, check files on disk: against a REF, a root, a manifest or a signature.`,
		Example: `  mstore verify
  mstore verify smol:base --remote gpu1:models
  mstore verify smol:base ./SmolLM2-135M
  mstore verify ./SmolLM2-135M --root "$ROOT"`,
		Args:              takes(0, 2),
		ValidArgsFunction: a.completeRefs,
	}
	stored := a.withStoreOrRemote(&where, func(ctx context.Context, k storeOrRemote, args []string) error {
		if len(args) == 1 && address.IsPath(args[0]) {
			return fault.WithHint(fault.Errorf(store.ErrUsage, "there is nothing to check %q against", args[0]), needsExpectation+"; name a store with --store")
		}
		verdict, err := k.Verify(ctx, optional(args), store.VerifyOptions{Progress: a.report()})
		if _, statErr := os.Lstat(optional(args)); statErr == nil && errors.Is(err, store.ErrNotFound) {
			return fault.WithHint(err, "to check the files at that path, "+needsExpectation)
		} else if err != nil {
			return err
		}
		if where.given() {
			return a.printDamage(verdict, "push the damaged versions again from a good copy, or run `mstore repair` on that store")
		}
		return a.printDamage(verdict, "run `mstore repair`, with --from REMOTE or --from PATH if you have a good copy")
	})
	files := a.run(func(ctx context.Context, args []string) error {
		if where.given() {
			return fault.Errorf(store.ErrUsage, "--remote checks a store, and does not go with files on disk")
		}
		return onDisk.run(ctx, a, args)
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if onDisk.applies(args) {
			return files(cmd, args)
		}
		return stored(cmd, args)
	}
	onDisk.register(cmd.Flags())
	where.register(cmd.Flags())
	return cmd
}

// printDamage is printVerdict with a next step.
func (a *app) printDamage(v *store.Verdict, hint string) error {
	err := a.printVerdict(v)
	if errors.Is(err, errDiffers) {
		fmt.Fprintln(os.Stderr, "hint:", hint)
	}
	return err
}
