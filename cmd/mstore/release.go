package main

import (
	"context"

	"github.com/spf13/cobra"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/text"
	"mstore/merkle"
	"mstore/store"
)

type released struct {
	Root   merkle.ID     `json:"root"`
	Assets []store.Asset `json:"assets"`
}

func (a *app) release() *cobra.Command {
	var dir, split string
	cmd := &cobra.Command{
		Use:   "release REF -o DIR",
		Short: "Write a version as plain tar parts, for people without mstore",
		Long: `Write a version as a reproducible tar, cut into NAME.tar.part-00, -01 and so on,
with RELEASE_MANIFEST.json and SHA256SUMS. Nothing is overwritten, and the parts are
read back before it reports success. Whoever downloads them needs only:

  sha256sum -c SHA256SUMS
  cat NAME.tar.part-* | tar -x`,
		Example: `  mstore release smol:instruct -o dist
  mstore release verify dist`,
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeRefs,
		RunE:              a.run(func(ctx context.Context, args []string) error { return a.runRelease(ctx, args[0], dir, split) }),
	}
	cmd.Flags().StringVarP(&dir, "output", "o", "", "the `folder` for the release")
	cmd.Flags().StringVar(&split, "split", "1.5GB", "the largest `size` of a part")
	_ = cmd.MarkFlagRequired("output") // the flag exists
	cmd.AddCommand(a.releaseVerify())
	return cmd
}

func (a *app) runRelease(ctx context.Context, ref, dir, split string) (err error) {
	opts := store.ReleaseOptions{Progress: a.report()}
	opts.Split, err = parseSize("split", split)
	if err != nil {
		return err
	} else if opts.Split == 0 {
		return fault.Errorf(store.ErrUsage, "--split must be more than 0")
	}
	v, err := a.stored(ctx, ref)
	if err != nil {
		return err
	}
	assets, err := v.Release(dir, opts)
	if err != nil {
		return err
	}
	return result(a, released{v.Root, assets}, []string{v.Root.String()}, func() {
		a.printf("released %s in %s  %s", ref, dir, v.Root)
		rows := make([][]string, len(assets))
		for i, asset := range assets {
			rows[i] = []string{"  " + asset.Name, size(asset.Size)}
		}
		a.table(rows)
	})
}

type checkedRelease struct {
	*store.Verdict
	Root merkle.ID `json:"root"`
}

func (a *app) releaseVerify() *cobra.Command {
	var root *merkle.ID
	cmd := &cobra.Command{
		Use:   "verify DIR",
		Short: "Check a downloaded release without unpacking it",
		Long: `Check each part against SHA256SUMS, and all that is in the tar against the manifest.
That shows that the release is whole. Give --root to show that it is the one you want.`,
		Example: `  mstore release verify ./dist --root $ROOT`,
		Args:    takes(1, 1),
		RunE: a.run(func(ctx context.Context, args []string) error {
			verdict, held, err := store.VerifyRelease(ctx, args[0], store.VerifyReleaseOptions{Root: root, Progress: a.report()})
			if err != nil {
				return err
			} else if !verdict.OK {
				return a.printVerdict(verdict)
			}
			a.warn(verdict.Notes)
			return result(a, checkedRelease{verdict, held}, []string{held.String()}, func() {
				a.printf("ok: checked %s  %s", text.Bytes(verdict.CheckedBytes), held)
			})
		}),
	}
	rootFlag(cmd.Flags(), &root, "root", "the release must have this `root`, all 64 digits")
	return cmd
}
