package main

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"mstore/internal/lib/text"
	"mstore/sync"
)

type mirrorOptions struct {
	sync.MirrorOptions
	reach  remoteFlags
	follow bool
}

func (a *app) mirror() *cobra.Command {
	var opts mirrorOptions
	cmd := &cobra.Command{
		Use:   "mirror FROM TO [NAME...]",
		Short: "Copy whole models, or a whole store, to another store",
		Long: `Copy every version of the named models, or of all, in order and with its times,
tags, labels, message and protections. Only what TO lacks moves, as deltas. Running
it again resumes. Nothing is removed from TO without --delete.

FROM and TO are both remotes, as in "mstore push". The flags for reaching a remote
hold for both. To give each its own token, name them with "mstore remote add".

To restore a backup, mirror it into a new store.`,
		Example: `  mstore mirror /srv/models /mnt/backup/models
  mstore mirror gpu1:models s3://backup/models team/chat team/run --delete
  mstore mirror registry offsite --follow`,
		Args:              takes(2, -1),
		ValidArgsFunction: a.completeRemote,
		RunE: a.run(func(ctx context.Context, args []string) error {
			opts.Names = args[2:]
			return a.runMirror(ctx, args[0], args[1], opts)
		}),
	}
	flags := cmd.Flags()
	flags.BoolVar(&opts.Delete, "delete", false, "remove from TO what FROM does not have, unless it is protected there")
	flags.BoolVar(&opts.follow, "follow", false, "go on copying each change until the command is stopped")
	opts.reach.register(flags)
	return cmd
}

func (a *app) runMirror(ctx context.Context, source, target string, opts mirrorOptions) error {
	from, err := a.openRemote(source, &opts.reach)
	if err != nil {
		return err
	}
	to, err := a.openRemote(target, &opts.reach)
	if err != nil {
		return err
	}
	opts.Progress = a.report()
	opts.Copied = func(v sync.MirroredVersion) {
		a.progress.Clear()
		if !a.json && !a.quiet {
			a.printf("mirrored %s  %s", v.Ref, v.Root)
			_ = a.out.Flush() // the error comes again with the result
		}
	}
	updated := func(done *sync.Mirrored) error { return a.printMirrored(target, done) }
	if !opts.follow {
		done, err := from.MirrorTo(ctx, to, opts.MirrorOptions)
		if err != nil {
			return err
		}
		return updated(done)
	}
	failed := func(err error) { a.warn([]string{err.Error() + "; trying again"}) }
	err = from.KeepMirror(ctx, to, opts.MirrorOptions, updated, failed)
	if ctx.Err() != nil { // being stopped is how it ends
		return nil
	}
	return err
}

func (a *app) printMirrored(target string, done *sync.Mirrored) error {
	if done.CreatesStore {
		a.tellOfNewStore("created", locationOf(target))
	}
	a.warn(done.Notes)
	var roots []string
	for _, v := range done.Versions {
		roots = append(roots, v.Root.String())
	}
	return result(a, done, roots, func() {
		if len(done.Changed) == 0 {
			a.printf("nothing to copy; comparing moved %s", text.Bytes(done.IncrementalSyncBytes))
			return
		}
		a.printf("updated %s: copied %s, removed %d", strings.Join(done.Changed, ", "), text.Count(len(done.Versions), "version"), done.Removed)
		if len(done.Versions) > 0 {
			a.printSavings(&done.Report, false)
		}
	})
}
