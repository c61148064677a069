package main

import (
	"context"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"mstore/internal/lib/text"
	"mstore/merkle"
	"mstore/store"
)

func (a *app) checkout() *cobra.Command {
	var opts store.CheckoutOptions
	cmd := &cobra.Command{
		Use:   "checkout REF DIR",
		Short: "Write a version's files into a folder",
		Long: `Write a version's files into DIR. Every chunk is checked, and no file appears
before all are complete.

A file that is in the way, is left from another version, or holds weights that a
loader might pick instead, goes only if a stored version has it and it can be read
back. Otherwise the command stops, unless --force is given. The exception is what
mstore wrote there from a version of the same model that has since been removed.
All else in DIR stays.

Files that are there already are hashed, so --force also mends those that have rotted.`,
		Example: `  mstore checkout smol:instruct ./model
  mstore checkout run:step-500 ./weights --exclude optimizer.pt
  mstore checkout run /srv/current --atomic`,
		Args:              takes(2, 2),
		ValidArgsFunction: a.completeRefs,
		RunE: a.run(func(ctx context.Context, args []string) error {
			v, err := a.stored(ctx, args[0])
			if err != nil {
				return err
			}
			opts.Progress = a.report()
			var notes []string
			opts.Note = func(note string) { notes = append(notes, note) }
			written, err := v.Checkout(args[1], opts)
			if err != nil {
				return err
			}
			a.warn(notes)
			return result(a, struct {
				Root    merkle.ID `json:"root"`
				Written int64     `json:"written_bytes"`
				Notes   []string  `json:"notes,omitempty"`
			}{v.Root, written, notes}, []string{v.Root.String()}, func() {
				a.printf("checked out %s (%s) into %s: wrote %s", args[0], v.Root.Short(), args[1], text.Bytes(written))
			})
		}),
	}
	cmd.Flags().BoolVar(&opts.Force, "force", false, "replace files in the way, and remove other weights, even if mstore cannot restore them")
	atomicFlag(cmd.Flags(), &opts.Atomic)
	filterFlags(cmd.Flags(), &opts.Filter)
	return cmd
}

func atomicFlag(flags *pflag.FlagSet, atomic *bool) {
	flags.BoolVar(atomic, "atomic", false, "make DIR a symlink, switched once to a complete sibling folder")
}
