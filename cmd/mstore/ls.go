package main

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"mstore/store"
)

func (a *app) ls() *cobra.Command {
	var where whereFlags
	var unfinished bool
	cmd := &cobra.Command{
		Use:   "ls [NAME]",
		Short: "List models, or one model's versions",
		Example: `  mstore ls
  mstore ls smol
  mstore ls --remote gpu1:models
  mstore ls --unfinished`,
		Args:              takes(0, 1),
		ValidArgsFunction: a.completeRefs,
		RunE: a.withStoreOrRemote(&where, func(ctx context.Context, from storeOrRemote, args []string) error {
			if unfinished {
				return a.listGroups(ctx, from, args)
			}
			if len(args) == 0 {
				return a.listModels(ctx, from)
			}
			return a.listVersions(ctx, from, args[0])
		}),
	}
	cmd.Flags().BoolVar(&unfinished, "unfinished", false, "list the groups that still lack parts (see add --part)")
	where.register(cmd.Flags())
	return cmd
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

func (a *app) listVersions(ctx context.Context, from storeOrRemote, name string) error {
	versions, err := from.Versions(ctx, name)
	if err != nil {
		return err
	}
	var roots []string
	rows := [][]string{{"ROOT", "TAGS", "  SIZE", "CREATED", "MESSAGE"}}
	for _, v := range versions {
		subject, _, _ := strings.Cut(v.Message, "\n")
		roots = append(roots, v.Root.String())
		rows = append(rows, []string{v.Root.Short(), strings.Join(v.Tags, ", "), size(v.LogicalBytes), when(v.Created), subject})
	}
	return result(a, struct {
		Name     string       `json:"name"`
		Versions []store.Info `json:"versions"`
	}{name, versions}, roots, func() { a.table(rows) })
}
