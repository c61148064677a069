package main

import (
	"context"

	"github.com/spf13/cobra"

	"mstore/internal/lib/fault"
	"mstore/store"
)

func (a *app) manifest() *cobra.Command {
	var opts attestOptions
	var chunkSize string
	cmd := &cobra.Command{
		Use:   "manifest REF|PATH",
		Short: "List a version's files and tensors with their hashes",
		Long: `Write a manifest, which "mstore verify PATH --manifest" and other tools can check.
Every figure comes from the bytes, in one read. The manifest's own SHA-256 is printed.

  mstore        canonical JSON: the root, labels, files, weights digests and tensors
  sha256sums    for "sha256sum -c"
  merkle-json   OpenVerifiableLLM's sidecar, for one file`,
		Example: `  mstore manifest smol:instruct -o manifest.json
  mstore manifest ./model --format sha256sums > SHA256SUMS
  mstore manifest ./model.safetensors --format merkle-json -o model.safetensors.merkle.json`,
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeRefs,
	}
	cmd.RunE = a.run(func(ctx context.Context, args []string) (err error) {
		opts.ChunkSize, err = parseSize("chunk-size", chunkSize)
		switch {
		case err != nil:
			return err
		case opts.ChunkSize == 0 && cmd.Flags().Changed("chunk-size"):
			return fault.Errorf(store.ErrUsage, "--chunk-size must be at least 1")
		case opts.Format == store.FormatSignature:
			return fault.Errorf(store.ErrUsage, "`mstore sign` makes signatures")
		case a.json && opts.output == "" && opts.Format == store.FormatSHA256Sums:
			return fault.Errorf(store.ErrUsage, "%s is not JSON: with --json, send it to a file with -o", opts.Format)
		}
		return a.attest(ctx, args[0], &opts)
	})
	flags := cmd.Flags()
	flags.StringVar((*string)(&opts.Format), "format", string(store.FormatManifest), "the `format`: mstore, sha256sums or merkle-json")
	flags.StringVar(&chunkSize, "chunk-size", "", "the `size` of merkle-json's chunks (default 1MiB)")
	flags.StringVar(&opts.File, "file", "", "the `name` of the file for merkle-json (default the only one with tensors)")
	opts.register(cmd, "write to this `file` instead of standard output")
	return cmd
}
