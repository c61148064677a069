package main

import (
	"context"

	"github.com/spf13/cobra"

	"mstore/internal/lib/fault"
	"mstore/store"
)

func (a *app) cat() *cobra.Command {
	var where whereFlags
	var tensor string
	cmd := &cobra.Command{
		Use:   "cat REF (FILE | --tensor NAME)",
		Short: "Write one file or tensor to standard output",
		Long: `Write the bytes of one file or tensor to standard output. Each chunk is checked
before it is written. If several weight sets have the tensor, name it as SET:NAME.`,
		Example: `  mstore cat smol config.json
  mstore cat smol config.json --remote gpu1:models
  mstore cat smol --tensor model.norm.weight | sha256sum`,
		Args:              takes(1, 2),
		ValidArgsFunction: a.completeRefs,
	}
	cmd.RunE = a.withOpener(&where, func(ctx context.Context, open opener, args []string) error {
		if cmd.Flags().Changed("tensor") == (len(args) == 2) {
			return fault.Errorf(store.ErrUsage, "name either a FILE or a --tensor")
		}
		v, err := open(ctx, args[0])
		if err != nil {
			return err
		}
		if len(args) == 2 {
			return v.WriteFile(a.out, args[1])
		}
		return v.WriteTensor(a.out, tensor)
	})
	cmd.Flags().StringVar(&tensor, "tensor", "", "the `name` of the tensor")
	where.register(cmd.Flags())
	return cmd
}
