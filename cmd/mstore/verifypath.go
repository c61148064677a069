package main

import (
	"context"
	"errors"

	"github.com/spf13/pflag"

	"mstore/internal/lib/fault"
	"mstore/internal/net/address"
	"mstore/merkle"
	"mstore/store"
)

// rootFlag adds a flag that pins a root.
func rootFlag(flags *pflag.FlagSet, root **merkle.ID, name, usage string) {
	flags.Func(name, usage, func(value string) error {
		id, err := merkle.ParseID(value)
		if err != nil {
			return errors.New("a root is all 64 hex digits")
		}
		*root = &id
		return nil
	})
}

// expectFlags adds the flags that say what files must be. The one for the root is called rootName.
func expectFlags(flags *pflag.FlagSet, want *store.Expected, rootName string) {
	rootFlag(flags, &want.Root, rootName, "the files must have this `root`, all 64 digits")
	flags.StringVar(&want.Manifest, "manifest", "", "the files must match this `file`: an mstore manifest, merkle-json or a SHA256SUMS")
	flags.StringVar(&want.Signature, "signature", "", "the files must match the model signature in this `file`")
	flags.StringVar(&want.Key, "key", "", "the PEM `file` with the public key for --signature")
	flags.BoolVar(&want.Strict, "strict", false, "the files must keep their formats' strict rules")
}

const needsExpectation = "give a REF before it, or --root, --manifest, --signature or --strict"

// A pathCheck is the part of `verify` that checks files on disk.
type pathCheck struct {
	want   store.Expected
	filter store.Filter
}

func (c *pathCheck) register(flags *pflag.FlagSet) {
	expectFlags(flags, &c.want, "root")
	filterFlags(flags, &c.filter)
}

// applies reports whether the command line asks for a check of files on disk.
func (c *pathCheck) applies(args []string) bool {
	return len(args) == 2 || c.want != store.Expected{} || filtered(c.filter)
}

func (c *pathCheck) run(ctx context.Context, a *app, args []string) (err error) {
	switch {
	case len(args) == 0:
		return fault.Errorf(store.ErrUsage, "these flags are for files on disk: give a PATH")
	case len(args) == 2 && address.IsPath(args[0]):
		return fault.WithHint(fault.Errorf(store.ErrUsage, "the stored version comes first: verify REF PATH"), "`mstore diff` compares two paths")
	case len(args) == 2:
		c.want.Version, err = a.stored(ctx, args[0])
		if err != nil {
			return err
		}
	case c.want == store.Expected{}:
		err := fault.Errorf(store.ErrUsage, "there is nothing to check %s against", args[0])
		return fault.WithHint(err, needsExpectation)
	}
	verdict, err := store.VerifyFiles(ctx, args[len(args)-1], c.want, store.ReadOptions{Filter: c.filter, Progress: a.report()})
	if err != nil {
		return err
	}
	if verdict.OK && c.want == (store.Expected{Strict: true}) {
		a.warn(verdict.Notes)
		return result(a, verdict, nil, func() { a.printf("ok: the headers keep the strict rules; the data was not checked") })
	}
	return a.printVerdict(verdict)
}
