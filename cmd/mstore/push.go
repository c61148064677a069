package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"mstore/internal/lib/fault"
	"mstore/internal/net/address"
	"mstore/store"
	"mstore/sync"
)

type pushOptions struct {
	sync.PushOptions
	read  store.ReadOptions
	reach remoteFlags
	base  string
}

func (a *app) push() *cobra.Command {
	var opts pushOptions
	cmd := &cobra.Command{
		Use:   "push REMOTE (REF... | PATH --as REF)",
		Short: "Send versions to another store",
		Long: `Send versions, with their tags. Only chunks that the remote lacks move, as deltas
against whatever relative both sides hold. Running it again resumes.

A PATH needs no local store, and makes deltas against --base.

A REMOTE is a store's folder (starting with . or /), [user@]host:path, an ssh://,
http(s):// or s3:// URL, or a name from "mstore remote".`,
		Example: `  mstore push gpu1:models smol:instruct
  mstore push /mnt/backup/store run:step-100 run:step-200
  mstore push gpu1:models ./step-200 --as run:step-200 --base ./step-100`,
		Args:              takes(2, -1),
		ValidArgsFunction: a.completeRemote,
		RunE:              a.run(func(ctx context.Context, args []string) error { return a.runPush(ctx, args[0], args[1:], opts) }),
	}
	flags := cmd.Flags()
	flags.StringVar(&opts.As, "as", "", "the `ref` that the version gets on the remote")
	flags.StringVar(&opts.base, "base", "", "make deltas against this `path or ref`, if the remote holds it too")
	flags.BoolVar(&opts.Force, "force", false, "move the remote's tags even if they name other content")
	dryRunFlags(flags, &opts.Options)
	readFlags(flags, &opts.read)
	opts.reach.register(flags)
	return cmd
}

func (a *app) runPush(ctx context.Context, remote string, args []string, opts pushOptions) error {
	if opts.As != "" && len(args) > 1 {
		return fault.Errorf(store.ErrUsage, "--as names one version, and %d were given", len(args))
	}
	if opts.As == "" && !opts.DryRun && address.IsPath(args[0]) {
		err := fault.Errorf(store.ErrUsage, "%s needs a name on the remote: give --as NAME[:TAG]", args[0])
		return fault.WithHint(err, "if that is the remote, it comes first: mstore push REMOTE REF")
	}
	r, err := a.openRemote(remote, &opts.reach)
	if err != nil {
		return err
	}
	versions := map[string]*store.Version{} // all are found before any is sent
	for _, arg := range args {
		if versions[arg], err = a.filteredRefOrPath(ctx, arg, opts.read); err != nil {
			return err
		}
	}
	if opts.base != "" {
		// The base's files are only read for their chunks, so nothing in it is refused or left out.
		if opts.Base, err = a.refOrPath(ctx, opts.base, store.ReadOptions{AllowDamaged: true}); err != nil {
			return fmt.Errorf("base: %w", err)
		}
	}
	opts.Progress = a.report()
	return a.transferEach(verb("push", opts.Options), args, opts.Options, func(arg string) (*sync.Report, error) {
		return r.Push(ctx, versions[arg], opts.PushOptions)
	})
}

func verb(action string, opts sync.Options) string {
	if opts.DryRun {
		return "would " + action
	}
	return action + "ed"
}
