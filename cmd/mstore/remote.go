package main

import (
	"context"

	"github.com/spf13/cobra"

	"mstore/internal/lib/userdir"
	"mstore/internal/net/address"
)

func (a *app) remote() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "remote",
		Short: "Give names to remotes",
		Long:  `Give names to remotes. They are yours, and hold for every store that you use.`,
		Example: `  mstore remote add gpu1 me@gpu1.example.com:/data/models --remote-bin '~/bin/mstore'
  mstore push gpu1 smol`,
	}
	var saved remoteFlags
	add := &cobra.Command{
		Use:   "add NAME REMOTE",
		Short: "Name a remote, and save the options that go with it",
		Args:  takes(2, 2),
		RunE: a.withBook(func(book *address.Book, args []string) error {
			if _, err := parseSize("bwlimit", saved.BWLimit); err != nil {
				return err
			}
			saved.Name, saved.Location = args[0], args[1]
			if err := book.Add(saved.Named); err != nil {
				return err
			}
			return result(a, book.Find(args[0]), nil, func() {})
		}),
	}
	saved.registerSaved(add.Flags())
	cmd.AddCommand(add, &cobra.Command{
		Use:   "ls",
		Short: "List the named remotes",
		Args:  takes(0, 0),
		RunE: a.withBook(func(book *address.Book, _ []string) error {
			var names []string
			var rows [][]string
			for _, r := range book.Remotes {
				names, rows = append(names, r.Name), append(rows, []string{r.Name, r.Location})
			}
			return result(a, book, names, func() { a.table(rows) })
		}),
	}, &cobra.Command{
		Use:               "rm NAME",
		Short:             "Forget a name; the remote itself is left alone",
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeRemote,
		RunE: a.withBook(func(book *address.Book, args []string) error {
			if err := book.Remove(args[0]); err != nil {
				return err
			}
			return result(a, book, nil, func() {})
		}),
	})
	return cmd
}

func (a *app) withBook(body func(*address.Book, []string) error) func(*cobra.Command, []string) error {
	return a.run(func(_ context.Context, args []string) error {
		book, err := address.ReadBook(userdir.Remotes())
		if err != nil {
			return err
		}
		return body(book, args)
	})
}
