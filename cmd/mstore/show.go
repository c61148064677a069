package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"mstore/internal/attest/manifest"
	"mstore/internal/lib/text"
	"mstore/merkle"
	"mstore/store"
)

type shown struct {
	store.Info
	Scheme  int             `json:"scheme"`
	Files   []manifest.File `json:"files"`
	Weights []shownSet      `json:"weights"`
}

type shownSet struct {
	Name    string        `json:"name"`
	Root    merkle.ID     `json:"root"`
	Size    int64         `json:"size"`
	Count   int           `json:"tensor_count"`
	DTypes  []string      `json:"dtypes"`
	Tensors []shownTensor `json:"tensors,omitempty"`
}

type shownTensor struct {
	Name  string    `json:"name"`
	DType string    `json:"dtype"`
	Shape []uint64  `json:"shape"`
	Size  int64     `json:"size"`
	Root  merkle.ID `json:"root"`
}

func (a *app) show() *cobra.Command {
	var where whereFlags
	var opts store.ReadOptions
	var tensors bool
	cmd := &cobra.Command{
		Use:   "show REF|PATH",
		Short: "Describe a version's files, weight sets and tensors",
		Long: `Describe a version, or a file or folder as the version that adding it would make.

A weight set's digest covers its tensors' names, dtypes, shapes and bytes, so it
stays the same when a model is sharded anew or saved in another container.`,
		Example: `  mstore show smol:instruct
  mstore show smol:instruct --remote gpu1:models
  mstore show ./model.safetensors --tensors
  mstore show ./download -q     # its root, with no store`,
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeRefs,
		RunE: a.withOpener(&where, func(ctx context.Context, open opener, args []string) error {
			v, err := a.filteredRefOrPathIn(ctx, open, args[0], opts)
			if err != nil {
				return err
			}
			tree, err := v.Tree()
			if err != nil {
				return err
			}
			s := describe(v.Info, tree, tensors)
			return result(a, s, []string{v.Root.String()}, func() { a.printShown(s) })
		}),
	}
	cmd.Flags().BoolVar(&tensors, "tensors", false, "list every tensor")
	readFlags(cmd.Flags(), &opts)
	where.register(cmd.Flags())
	return cmd
}

func describe(info store.Info, tree *merkle.Version, tensors bool) *shown {
	s := &shown{Info: info, Scheme: tree.Scheme, Files: []manifest.File{}, Weights: []shownSet{}}
	for _, f := range tree.Files {
		s.Files = append(s.Files, manifest.File{Path: f.Path, Size: f.Size, SHA256: f.SHA256})
	}
	for _, set := range tree.Sets {
		out, dtypes := shownSet{Name: set.Name, Root: set.Digest, Count: len(set.Tensors)}, map[string]bool{}
		for _, t := range set.Tensors {
			out.Size, dtypes[t.DType] = out.Size+t.Size, true
			if tensors {
				out.Tensors = append(out.Tensors, shownTensor{t.Name, t.DType, t.Shape, t.Size, t.ID})
			}
		}
		out.DTypes = slices.Sorted(maps.Keys(dtypes))
		s.Weights = append(s.Weights, out)
	}
	return s
}

func (a *app) printShown(s *shown) {
	rows := [][]string{{"root", s.Root.String()}, {"size", text.Bytes(s.LogicalBytes) + " in " + text.Count(len(s.Files), "file")}}
	if s.Scheme > merkle.Scheme {
		rows = append(rows, []string{"scheme", fmt.Sprint(s.Scheme)})
	}
	if len(s.Tags) > 0 {
		rows = append(rows, []string{"tags", strings.Join(s.Tags, ", ")})
	}
	if len(s.Protected) > 0 {
		rows = append(rows, []string{"protected", strings.Join(s.Protected, ", ")})
	}
	if !s.SlimOf.IsZero() {
		rows = append(rows, []string{"slim of", s.SlimOf.String()})
	}
	if !s.Created.IsZero() {
		rows = append(rows, []string{"created", when(s.Created)})
	}
	for line := range strings.Lines(s.Message) {
		rows = append(rows, []string{"message", strings.TrimRight(line, "\r\n")})
	}
	for _, key := range slices.Sorted(maps.Keys(s.Labels)) {
		rows = append(rows, []string{"label", key + "=" + s.Labels[key]})
	}
	a.table(rows)

	rows = [][]string{{}, {"FILE", "  SIZE", "SHA-256"}}
	for _, f := range s.Files {
		rows = append(rows, []string{f.Path, size(f.Size), f.SHA256.Short()})
	}
	if len(s.Weights) > 0 {
		rows = append(rows, nil, []string{"WEIGHTS", "  SIZE", "DIGEST", "TENSORS"})
	}
	for _, w := range s.Weights {
		rows = append(rows, []string{w.Name, size(w.Size), w.Root.Short(), fmt.Sprint(w.Count, " ", strings.Join(w.DTypes, ", "))})
	}
	for _, w := range s.Weights {
		if len(w.Tensors) > 0 {
			rows = append(rows, nil, []string{"TENSOR IN " + w.Name, "  SIZE", "DTYPE", "SHAPE"})
		}
		for _, t := range w.Tensors {
			rows = append(rows, []string{t.Name, size(t.Size), t.DType, fmt.Sprint(t.Shape)})
		}
	}
	a.table(rows)
}
