package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"mstore/internal/lib/fault"
	"mstore/store"
)

func (a *app) ls() *cobra.Command {
	var where whereFlags
	var unfinished bool
	var sort string
	var labels []string
	cmd := &cobra.Command{
		Use:   "ls [NAME]",
		Short: "List models, or one model's versions",
		Example: `  mstore ls
  mstore ls smol
  mstore ls run --sort loss --where stage=sft
  mstore ls --remote gpu1:models
  mstore ls --unfinished`,
		Args:              takes(0, 1),
		ValidArgsFunction: a.completeRefs,
		RunE: a.withStoreOrRemote(&where, func(ctx context.Context, from storeOrRemote, args []string) error {
			selection, err := parseSelection(sort, labels)
			if err != nil {
				return err
			}
			if (sort != "" || len(labels) > 0) && (unfinished || len(args) == 0) {
				return fault.Errorf(store.ErrUsage, "--sort and --where apply to the versions of one model: use `mstore ls NAME`")
			}
			if unfinished {
				return a.listGroups(ctx, from, args)
			}
			if len(args) == 0 {
				return a.listModels(ctx, from)
			}
			return a.listVersions(ctx, from, args[0], selection)
		}),
	}
	cmd.Flags().BoolVar(&unfinished, "unfinished", false, "list the groups that still lack parts (see add --part)")
	cmd.Flags().StringVar(&sort, "sort", "", "order the versions by this `label`, the lowest first; LABEL:max puts the highest first")
	cmd.Flags().StringArrayVar(&labels, "where", nil, "list only the versions with this label, as `key=value` (repeatable)")
	where.register(cmd.Flags())
	return cmd
}

func parseSelection(sort string, labels []string) (opts store.SelectOptions, err error) {
	opts.Sort, opts.Descending = strings.CutSuffix(sort, ":max")
	if !opts.Descending {
		opts.Sort = strings.TrimSuffix(sort, ":min")
	}
	opts.Where, err = parsePairs("--where", labels)
	return opts, err
}

func when(t time.Time) string { return t.Local().Format("2006-01-02 15:04") }

func (a *app) listModels(ctx context.Context, from storeOrRemote) error {
	models, err := from.Models(ctx)
	if err == nil && len(models) == 0 {
		err = a.checkNamed(ctx, from)
	}
	if err != nil {
		return err
	}
	var names []string
	rows := [][]string{{"NAME", "VERSIONS", "LATEST", "  SIZE", "UPDATED"}}
	for _, m := range models {
		names = append(names, m.Name)
		rows = append(rows, []string{m.Name, strconv.Itoa(m.Versions), m.Latest.Short(), size(m.LogicalBytes), when(m.Updated)})
	}
	return result(a, struct {
		Models []store.Model `json:"models"`
	}{append([]store.Model{}, models...)}, names, func() { a.table(rows) })
}

func (a *app) listVersions(ctx context.Context, from storeOrRemote, name string, selection store.SelectOptions) error {
	versions, err := from.Versions(ctx, name)
	if err != nil {
		return err
	}
	hasLabel := func(v store.Info) bool { _, ok := v.Labels[selection.Sort]; return ok }
	if selection.Sort != "" && !slices.ContainsFunc(versions, hasLabel) {
		a.warn([]string{fmt.Sprintf("no version of %s has the label %q", name, selection.Sort)})
	}
	versions = store.Select(versions, selection)
	var roots []string
	row := func(root, tags, size, created, label, subject string) []string {
		if selection.Sort == "" {
			return []string{root, tags, size, created, subject}
		}
		return []string{root, tags, size, created, label, subject}
	}
	rows := [][]string{row("ROOT", "TAGS", "  SIZE", "CREATED", selection.Sort, "MESSAGE")}
	for _, v := range versions {
		subject, _, _ := strings.Cut(v.Message, "\n")
		roots = append(roots, v.Root.String())
		rows = append(rows, row(v.Root.Short(), tagsCell(v), size(v.LogicalBytes), when(v.Created), v.Labels[selection.Sort], subject))
	}
	return result(a, struct {
		Name     string       `json:"name"`
		Versions []store.Info `json:"versions"`
	}{name, versions}, roots, func() { a.table(rows) })
}

func tagsCell(v store.Info) string {
	tags := slices.Clone(v.Tags)
	for i, tag := range tags {
		if slices.Contains(v.Protected, tag) {
			tags[i] += " (protected)"
		}
	}
	cell := strings.Join(tags, ", ")
	if !v.SlimOf.IsZero() {
		cell = strings.TrimSpace(cell + " (slim)")
	}
	return cell
}
