package main

import (
	"context"

	"github.com/spf13/cobra"

	"mstore/internal/lib/fault"
	"mstore/internal/net/address"
	"mstore/internal/repo/catalog"
	"mstore/store"
	"mstore/sync"
)

type pullOptions struct {
	sync.FolderOptions
	reach     remoteFlags
	dir, exec string
	follow    bool
	keep      int
}

func (a *app) pull() *cobra.Command {
	var opts pullOptions
	cmd := &cobra.Command{
		Use:   "pull REMOTE (REF... | REF -o DIR)",
		Short: "Fetch versions from another store",
		Long: `Fetch versions, with their tags, into the store. Only chunks that it lacks move, as
deltas against whatever relative both sides hold. Running it again resumes.

With -o the files go straight into DIR and no store is written. What DIR and the
seeds hold is reused, and serves as the base for deltas.

With --follow, DIR is kept at the newest version until the command is stopped. It
is a symlink that is switched atomically, and then --exec runs with MSTORE_PATH,
MSTORE_ROOT and MSTORE_REF set. A hook that fails is reported, and following goes on.`,
		Example: `  mstore pull gpu1:models smol:instruct
  mstore pull gpu1:models run -o /srv/model
  mstore pull gpu1:models smol:instruct -o ./instruct --seed ./SmolLM2-135M
  mstore pull trainer:models run -o /srv/current --follow --exec ./reload.sh`,
		Args:              takes(2, -1),
		ValidArgsFunction: a.completeRemote,
	}
	flags := cmd.Flags()
	cmd.RunE = a.run(func(ctx context.Context, args []string) error {
		if !opts.follow && (flags.Changed("keep") || flags.Changed("exec")) {
			return fault.Errorf(store.ErrUsage, "--keep and --exec need --follow")
		}
		return a.runPull(ctx, args[0], args[1:], opts)
	})
	flags.StringVarP(&opts.dir, "output", "o", "", "write the files into this `folder` instead of the store")
	flags.StringArrayVar(&opts.Seeds, "seed", nil, "with -o, reuse what this `path` holds (repeatable)")
	flags.BoolVar(&opts.Force, "force", false, "move tags that name other content; with -o, replace files in the way")
	flags.BoolVar(&opts.follow, "follow", false, "keep DIR at the newest version")
	flags.IntVar(&opts.keep, "keep", 2, "with --follow, keep the folders of the last `N` versions")
	flags.StringVar(&opts.exec, "exec", "", "with --follow, run this shell `command` after each switch")
	atomicFlag(flags, &opts.Atomic)
	dryRunFlags(flags, &opts.Options)
	filterFlags(flags, &opts.Filter)
	opts.reach.register(flags)
	return cmd
}

func (a *app) runPull(ctx context.Context, remote string, refs []string, opts pullOptions) error {
	switch {
	case opts.dir == "" && (len(opts.Seeds) > 0 || opts.Atomic || opts.follow || filtered(opts.Filter)):
		return fault.Errorf(store.ErrUsage, "--seed, --atomic, --follow and the filters need -o DIR")
	case opts.follow && opts.keep < 1:
		return fault.Errorf(store.ErrUsage, "--keep must be at least 1")
	case opts.follow && opts.DryRun:
		return fault.Errorf(store.ErrUsage, "--follow has no dry run")
	case opts.dir != "" && len(refs) > 1:
		return fault.Errorf(store.ErrUsage, "a folder takes one version, and %d were given", len(refs))
	}
	if err := checkRefsToPull(refs); err != nil {
		return err
	}
	r, err := a.openRemote(remote, &opts.reach)
	if err != nil {
		return err
	}
	opts.Progress = a.report()
	switch {
	case opts.follow:
		return a.follow(ctx, r, refs[0], opts)
	case opts.dir == "":
		if err := findAllToPull(ctx, r, locationOf(remote), refs); err != nil {
			return err
		}
		return a.pullIntoStore(ctx, r, refs, opts.Options)
	}
	return a.transferEach(verb("pull", opts.Options), refs, opts.Options, func(ref string) (*sync.Report, error) {
		return r.PullInto(ctx, ref, opts.dir, opts.FolderOptions)
	})
}

func checkRefsToPull(refs []string) error {
	for _, ref := range refs {
		_, err := catalog.ParseRef(ref)
		if err != nil && address.IsPath(ref) {
			return fault.WithHint(err, "to write the files into that folder, give -o "+ref)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// findAllToPull finds every version before any moves. The first is found by its own transfer.
// Over ssh each is, because testscripts/frozen fixes the order of a pull's requests there.
func findAllToPull(ctx context.Context, r *sync.Remote, location string, refs []string) error {
	if at, _ := address.Parse(location); at.Kind == address.SSH {
		return nil
	}
	for _, ref := range refs[1:] {
		if _, err := r.Resolve(ctx, ref); err != nil {
			return err
		}
	}
	return nil
}

func (a *app) pullIntoStore(ctx context.Context, r *sync.Remote, refs []string, opts sync.Options) error {
	s, err := a.store(ctx)
	if err != nil {
		return err
	}
	all, err := a.runTransfers(verb("pull", opts), refs, oldestFirst(ctx, refs, r.Versions), func(ref string) (*sync.Report, error) {
		return r.Pull(ctx, s, ref, opts)
	})
	if err != nil {
		return err
	}
	if !opts.DryRun {
		a.addNotes(all, leftOutNotes(ctx, refs, all.roots(), r.Versions, s.Versions))
	}
	return a.printTransfers(all, opts.DryRun)
}
