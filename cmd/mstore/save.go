package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"mstore/merkle"
	"mstore/store"
	"mstore/sync"
)

func (a *app) save() *cobra.Command {
	var dir, split string
	var since []string
	var format int
	cmd := &cobra.Command{
		Use:   "save REF... -o DIR",
		Short: "Write versions as a bundle, for a host with no network",
		Long: `Write versions, with their tags, as a bundle of files that "mstore load" reads.
It holds what a push would send to a store that has the --since versions.`,
		Example: `  mstore save smol:base -o /media/usb/base
  mstore save smol:instruct --since smol:base -o /media/usb/instruct --split 700MB`,
		Args:              takes(1, -1),
		ValidArgsFunction: a.completeRefs,
		RunE: a.run(func(ctx context.Context, refs []string) (err error) {
			opts := sync.SaveOptions{Since: make([]*store.Version, len(since)), Format: format, Progress: a.report()}
			if opts.Split, err = parseSize("split", split); err != nil {
				return err
			}
			var covered []merkle.ID // what the receiver has once it has loaded the bundle
			for i, arg := range since {
				opts.Since[i], err = a.refOrPath(ctx, arg, store.ReadOptions{AllowDamaged: true})
				if err != nil {
					return fmt.Errorf("--since: %w", err)
				}
				covered = append(covered, opts.Since[i].Root)
			}
			versions := make([]*store.Version, len(refs))
			for i, ref := range refs {
				if versions[i], err = a.stored(ctx, ref); err != nil {
					return err
				}
				covered = append(covered, versions[i].Root)
			}
			var inOrder []*store.Version
			for _, i := range oldestFirst(ctx, refs, a.opened.Versions) {
				inOrder = append(inOrder, versions[i])
			}
			return a.transferEach("saved a bundle in", []string{dir}, sync.Options{}, func(string) (*sync.Report, error) {
				report, err := sync.Save(ctx, dir, inOrder, opts)
				if err == nil {
					report.Notes = append(report.Notes, leftOutNotes(ctx, refs, covered, a.opened.Versions, nil)...)
				}
				return report, err
			})
		}),
	}
	cmd.Flags().StringVarP(&dir, "output", "o", "", "the `folder` for the bundle")
	cmd.Flags().StringArrayVar(&since, "since", nil, "a `ref or path` that the receiver holds already (repeatable)")
	cmd.Flags().StringVar(&split, "split", "4GB", "the largest `size` of a part")
	cmd.Flags().IntVar(&format, "format", 0, "the newest `format` that the bundle may take; the first release loads only 1")
	_ = cmd.MarkFlagRequired("output") // the flag exists
	return cmd
}
