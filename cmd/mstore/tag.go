package main

import (
	"context"

	"github.com/spf13/cobra"

	"mstore/merkle"
	"mstore/store"
)

func (a *app) tag() *cobra.Command {
	var where whereFlags
	var force bool
	cmd := &cobra.Command{
		Use:   "tag REF NEW",
		Short: "Give a version another name",
		Long: `Give a version the name NAME:TAG, which may be another model's. Tagging it as
NAME or NAME:latest rolls that model back, or forward, to it.`,
		Example: `  mstore tag run:step-900 run:best
  mstore tag run:best team/chat:v2
  mstore tag run@3f9c2a71 run:latest`,
		Args:              takes(2, 2),
		ValidArgsFunction: a.completeRefs,
		RunE: a.withStoreOrRemote(&where, func(ctx context.Context, k storeOrRemote, args []string) error {
			root, err := k.Tag(ctx, args[0], args[1], store.TagOptions{Force: force})
			if err != nil {
				return err
			}
			notes := k.Warnings()
			a.warn(notes)
			return result(a, struct {
				Root  merkle.ID `json:"root"`
				Notes []string  `json:"notes,omitempty"`
			}{root, notes}, []string{root.String()}, func() { a.printf("%s is now %s", args[1], root.Short()) })
		}),
	}
	cmd.Flags().BoolVar(&force, "force", false, "move the tag even if it names other content")
	where.register(cmd.Flags())
	return cmd
}
