package main

import (
	"context"

	"github.com/spf13/pflag"

	"mstore/internal/fault"
	"mstore/merkle"
	"mstore/store"
)

// A pathCheck is the part of `verify` that checks files on disk.
type pathCheck struct {
	root   string
	filter store.Filter
}

func (c *pathCheck) register(flags *pflag.FlagSet) {
	flags.StringVar(&c.root, "root", "", "check PATH against this `root`, all 64 digits")
	filterFlags(flags, &c.filter)
}

// applies reports whether the command line asks for a check of files on disk.
func (c *pathCheck) applies(args []string) bool { return len(args) == 2 || c.root != "" }

func (c *pathCheck) run(ctx context.Context, a *app, args []string) error {
	root, err := merkle.ParseID(c.root)
	if err != nil || len(args) != 1 {
		return fault.Errorf(store.ErrUsage, "give one PATH, and a --root of 64 hex digits")
	}
	v, err := store.Hash(ctx, args[0], store.ReadOptions{Filter: c.filter, AllowDamaged: true, Progress: a.report()})
	if err != nil {
		return err
	}
	verdict := &store.Verdict{OK: v.Root == root, CheckedBytes: v.LogicalBytes}
	if !verdict.OK {
		verdict.Problems = []store.Problem{{Reason: "the root is " + v.Root.String()}}
	}
	return a.printVerdict(verdict)
}
