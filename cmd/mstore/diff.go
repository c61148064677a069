package main

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"mstore/internal/lib/text"
	"mstore/internal/serve/web"
	"mstore/merkle"
	"mstore/store"
)

type diffOptions struct {
	store.ReadOptions
	exitCode, tensors, values bool
	html                      string
}

func (a *app) diff() *cobra.Command {
	var where whereFlags
	var opts diffOptions
	cmd := &cobra.Command{
		Use:   "diff A B",
		Short: "Compare two versions, files or folders",
		Long: `Say which files, layers, tensors and chunks of B differ from those of A. Each is a
REF or a PATH; paths need no store. For what B would cost given A, see estimate.

--values reads the tensors that differ and compares their numbers, in any two
dtypes: the share that changed, the largest change, and the relative norm, which
is |B-A| / |A|. --html also draws that as a heat map of layers by kind of
tensor, in one file that needs nothing else.`,
		Example: `  mstore diff smol:base smol:instruct
  mstore diff ./before.safetensors ./after.safetensors --tensors
  mstore diff smol ./download --exit-code
  mstore diff run:step-100 run:step-200 --remote gpu1:models
  mstore diff smol:base smol:instruct --values
  mstore diff smol:base smol:instruct --html diff.html`,
		Args:              takes(2, 2),
		ValidArgsFunction: a.completeRefs,
	}
	cmd.RunE = a.withOpener(&where, func(ctx context.Context, open opener, args []string) error {
		if opts.html != "" {
			if err := checkPagePath(opts.html); err != nil {
				return err
			}
		}
		return a.runDiff(ctx, open, args, opts)
	})
	cmd.Flags().BoolVar(&opts.values, "values", false, "also compare the values of the tensors that differ")
	cmd.Flags().StringVar(&opts.html, "html", "", "write a heat map of the values to this `file`")
	cmd.Flags().BoolVar(&opts.exitCode, "exit-code", false, "exit with 4 if the two differ, as -q alone also does")
	cmd.Flags().BoolVar(&opts.tensors, "tensors", false, "list every tensor that differs, however many")
	readFlags(cmd.Flags(), &opts.ReadOptions)
	where.register(cmd.Flags())
	return cmd
}

func (a *app) runDiff(ctx context.Context, open opener, args []string, opts diffOptions) error {
	from, err := a.refOrPathIn(ctx, open, args[0], opts.ReadOptions)
	if err != nil {
		return err
	}
	openSecond := a.refOrPathIn
	if isStored(from) {
		openSecond = a.filteredRefOrPathIn // filters need a path on one side
	}
	to, err := openSecond(ctx, open, args[1], opts.ReadOptions)
	if err != nil {
		return err
	}
	d, err := store.Diff(from, to)
	if err != nil {
		return err
	}
	same := d.Identical()
	var values *store.ValueDiff
	if opts.values || opts.html != "" {
		before := from
		if same {
			before = to // an older scheme may have found fewer tensors in the same files
		}
		values, err = store.DiffValues(before, to, store.ValueOptions{Progress: a.report()})
		if err != nil {
			return err
		}
	}
	if opts.html != "" {
		page, err := web.DiffFile(web.Side{Name: args[0], Root: from.Root}, web.Side{Name: args[1], Root: to.Root}, d, values)
		if err == nil {
			err = os.WriteFile(opts.html, page, 0o666)
		}
		if err != nil {
			return err
		}
	}
	inJSON := values // people get the page's counts and figures even without --values
	if !opts.values {
		inJSON = nil
	}
	err = result(a, struct {
		A         merkle.ID `json:"a"`
		B         merkle.ID `json:"b"`
		Identical bool      `json:"identical"`
		*merkle.Diff
		Values *store.ValueDiff `json:"values,omitempty"`
		HTML   string           `json:"html,omitempty"`
	}{from.Root, to.Root, same, d, inJSON, opts.html}, nil, func() {
		switch {
		case from.Root == to.Root:
			a.printf("identical: both are %s", to.Root)
		case same:
			a.printf("identical: the same files, whose roots in two schemes are %s and %s", from.Root, to.Root)
		default:
			a.printDiff(d, values, opts.tensors)
		}
		if opts.html != "" {
			a.printf("wrote %s", opts.html)
		}
	})
	silent := a.quiet && !a.json && opts.html == "" // the exit code is then the only answer
	if err == nil && (opts.exitCode || silent) && !same {
		return errDiffers
	}
	return err
}

// printDiff prints values, unless that is nil, in place of the lists of tensors.
func (a *app) printDiff(d *merkle.Diff, values *store.ValueDiff, all bool) {
	list := func(what string, names []string) {
		for i, name := range names {
			if i == shownTensors && len(names) > shownTensors+1 && !all {
				a.printf("%-15s and %d more; --tensors lists them", "", len(names)-shownTensors)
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
	if values != nil {
		a.printf("")
		a.printValues(values, all)
		return
	}
	list("changed tensor", d.ChangedTensors)
	list("added tensor", d.AddedTensors)
	list("removed tensor", d.RemovedTensors)
	a.printf("")
	a.printf("tensors: %d changed, %d added, %d removed, %d unchanged; %s differ", len(d.ChangedTensors),
		len(d.AddedTensors), len(d.RemovedTensors), len(d.UnchangedTensors), text.Count(len(d.ChangedLayers), "layer"))
	a.printf("bytes:   %s of %s are in chunks that differ (%s), found by %s", text.Bytes(d.ChangedBytes),
		text.Bytes(d.TotalBytes), text.Share(d.ChangedBytes, d.TotalBytes), text.Count(d.HashComparisons, "hash comparison"))
}
