package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"mstore/internal/lib/fault"
	"mstore/internal/net/address"
	"mstore/internal/repo/catalog"
	"mstore/internal/repo/group"
	"mstore/store"
	"mstore/sync"
)

type pushOptions struct {
	sync.PushOptions
	read  store.ReadOptions
	reach remoteFlags
	base  string
	part  partFlags
}

func (a *app) push() *cobra.Command {
	var opts pushOptions
	cmd := &cobra.Command{
		Use:   "push REMOTE (REF... | PATH --as REF)",
		Short: "Send versions to another store",
		Long: `Send versions, with their tags. Only chunks that the remote lacks move, as deltas
against whatever relative both sides hold. Running it again resumes.

A PATH needs no local store, and makes deltas against --base.
With --part it is one writer's share of the version, as in "mstore add".

A REMOTE is a store's folder (starting with . or /), [user@]host:path, an ssh://,
http(s):// or s3:// URL, or a name from "mstore remote".`,
		Example: `  mstore push gpu1:models smol:instruct
  mstore push /mnt/backup/store run:step-100 run:step-200
  mstore push gpu1:models ./step-200 --as run:step-200 --base ./step-100
  mstore push gpu1:models ./rank-3 --as run:step-200 --part 3/8 --group "$JOB-$RESTARTS-200"`,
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
	opts.part.register(flags)
	opts.reach.register(flags)
	return cmd
}

func (a *app) runPush(ctx context.Context, remote string, args []string, opts pushOptions) error {
	part, err := opts.part.parse()
	if err != nil {
		return err
	}
	opts.Part, opts.read.Partial = part, part != store.Part{}
	if err := opts.check(args); err != nil {
		return err
	}
	r, err := a.openRemote(remote, &opts.reach)
	if err != nil {
		return err
	}
	versions, err := a.openAllToPush(ctx, args, opts)
	if err != nil {
		return err
	}
	if opts.base != "" {
		// The base's files are only read for their chunks, so nothing in it is refused or left out.
		opts.Base, err = a.refOrPath(ctx, opts.base, store.ReadOptions{AllowDamaged: true, Partial: opts.read.Partial})
		if err != nil {
			return fmt.Errorf("base: %w", err)
		}
	}
	opts.Progress = a.report()
	push := func(arg string) (*sync.Report, error) {
		report, err := r.Push(ctx, versions[arg], opts.PushOptions)
		if err != nil {
			return nil, err
		}
		if report.CreatesStore && opts.DryRun {
			a.tellOfNewStore("a push would create", locationOf(remote))
		} else if report.CreatesStore {
			a.tellOfNewStore("created", locationOf(remote))
		}
		if !isStored(versions[arg]) && slices.ContainsFunc(report.Notes, tellsOfReceiversBase) {
			report.Notes = append(report.Notes, pathNeedsBaseNote(report.SuggestedBase))
		}
		return report, nil
	}
	if opts.Part != (store.Part{}) {
		report, err := push(args[0])
		if err != nil {
			return err
		}
		return a.printPushedPart(opts.PushOptions, report)
	}
	var order []int
	if opts.As == "" && !opts.DryRun { // so every version is a stored one
		order = oldestFirst(ctx, args, a.opened.Versions)
	}
	all, err := a.runTransfers(verb("push", opts.Options), args, order, push)
	if err != nil {
		return err
	}
	if order != nil {
		a.addNotes(all, leftOutNotes(ctx, args, all.roots(), a.opened.Versions, r.Versions))
	}
	return a.printTransfers(all, opts.DryRun)
}

// pathNeedsBaseNote takes the remote's ref for the relative, or "" if it has named none.
func pathNeedsBaseNote(relative string) string {
	const note = "a path makes deltas only against --base: next time give --base with the files of %s, or with its ref in your own store"
	return fmt.Sprintf(note, cmp.Or(relative, "that relative"))
}

func tellsOfReceiversBase(note string) bool { return strings.HasPrefix(note, "only the receiver has") }

// check refuses what is wrong on its face, before any file is read.
func (o *pushOptions) check(args []string) error {
	if o.Part != (store.Part{}) {
		if o.As == "" {
			return fault.Errorf(store.ErrUsage, "a part needs the ref of its version: give --as NAME[:TAG]")
		}
		if _, err := group.Define(o.Part.Group, o.As, o.Part.Index, o.Part.Count); err != nil {
			return err
		}
	}
	if o.As != "" {
		if len(args) > 1 {
			return fault.Errorf(store.ErrUsage, "--as names one version, and %d were given", len(args))
		}
		_, err := catalog.ParseTarget(o.As)
		return err
	}
	if i := slices.IndexFunc(args, address.IsPath); i >= 0 && !o.DryRun {
		return fault.WithHint(errNeedsName(args[i]), "if that is the remote, it comes first: mstore push REMOTE REF")
	}
	return nil
}

func errNeedsName(path string) error {
	return fault.Errorf(store.ErrUsage, "%s needs a name on the remote: give --as NAME[:TAG]", path)
}

// openAllToPush finds every version before any is sent.
func (a *app) openAllToPush(ctx context.Context, args []string, opts pushOptions) (map[string]*store.Version, error) {
	versions := map[string]*store.Version{}
	for _, arg := range args {
		v, err := a.filteredRefOrPath(ctx, arg, opts.read)
		if err != nil {
			return nil, err
		}
		if !isStored(v) && opts.As == "" && !opts.DryRun {
			return nil, errNeedsName(arg)
		}
		versions[arg] = v
	}
	return versions, nil
}

func verb(action string, opts sync.Options) string {
	if opts.DryRun {
		return "would " + action
	}
	return action + "ed"
}
