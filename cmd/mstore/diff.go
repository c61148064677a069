package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"mstore/internal/text"
	"mstore/merkle"
	"mstore/store"
)

type diffOptions struct {
	store.ReadOptions
	exitCode, tensors bool
}

func (a *app) diff() *cobra.Command {
	var opts diffOptions
	cmd := &cobra.Command{
		Use:   "diff A B",
		Short: "Compare two versions, files or folders",
		Long: `Say which files, layers, tensors and chunks of B differ from those of A. Each is a
REF or a PATH; paths need no store. For what B would cost given A, see estimate.`,
		Example: `  mstore diff smol:base smol:instruct
  mstore diff ./before.safetensors ./after.safetensors --tensors
  mstore diff smol ./download --exit-code`,
		Args:              takes(2, 2),
		ValidArgsFunction: a.completeRefs,
		RunE:              a.run(func(ctx context.Context, args []string) error { return a.runDiff(ctx, args, opts) }),
	}
	cmd.Flags().BoolVar(&opts.exitCode, "exit-code", false, "exit with 4 if the two differ")
	cmd.Flags().BoolVar(&opts.tensors, "tensors", false, "list every tensor that differs, however many")
	readFlags(cmd.Flags(), &opts.ReadOptions)
	return cmd
}

func (a *app) runDiff(ctx context.Context, args []string, opts diffOptions) error {
	from, err := a.refOrPath(ctx, args[0], opts.ReadOptions)
	if err != nil {
		return err
	}
	to, err := a.refOrPath(ctx, args[1], opts.ReadOptions)
	if err != nil {
		return err
	}
	d, err := store.Diff(from, to)
	if err != nil {
		return err
	}
	same := from.Root == to.Root
	err = result(a, struct {
		A         merkle.ID `json:"a"`
		B         merkle.ID `json:"b"`
		Identical bool      `json:"identical"`
		*merkle.Diff
	}{from.Root, to.Root, same, d}, nil, func() {
		if same {
			a.printf("identical: both are %s", to.Root)
		} else {
			a.printDiff(d, opts.tensors)
		}
	})
	if err == nil && opts.exitCode && !same {
		return errDiffers
	}
	return err
}

func (a *app) printDiff(d *merkle.Diff, all bool) {
	const shown = 12
	list := func(what string, names []string) {
		for i, name := range names {
			if i == shown && len(names) > shown+1 && !all {
				a.printf("%-15s and %d more; --tensors lists them", "", len(names)-shown)
				return
			}
			if chunks := d.ChunkChanges[name]; len(chunks) > 0 {
				name += fmt.Sprintf("  (%s)", text.Count(len(chunks), "chunk"))
			}
			a.printf("%-15s %s", what, name)
		}
	}
	list("changed file", d.ChangedFiles)
	list("added file", d.AddedFiles)
	list("removed file", d.RemovedFiles)
	list("changed tensor", d.ChangedTensors)
	list("added tensor", d.AddedTensors)
	list("removed tensor", d.RemovedTensors)
	a.printf("")
	a.printf("tensors: %d changed, %d added, %d removed, %d unchanged; %s differ", len(d.ChangedTensors),
		len(d.AddedTensors), len(d.RemovedTensors), len(d.UnchangedTensors), text.Count(len(d.ChangedLayers), "layer"))
	a.printf("bytes:   %s of %s are in chunks that differ (%s), found by %s", text.Bytes(d.ChangedBytes),
		text.Bytes(d.TotalBytes), text.Share(d.ChangedBytes, d.TotalBytes), text.Count(d.HashComparisons, "hash comparison"))
}
