package main

import (
	"cmp"
	"context"
	"math"
	"os"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/userdir"
	"mstore/internal/net/address"
	"mstore/store"
	"mstore/sync"
)

// This file has the flags that several commands share.

func filterFlags(flags *pflag.FlagSet, f *store.Filter) {
	flags.StringArrayVar(&f.Include, "include", nil, "take only files that match this `glob` (repeatable)")
	flags.StringArrayVar(&f.Exclude, "exclude", nil, "leave out files that match this `glob` (repeatable)")
}

func readFlags(flags *pflag.FlagSet, opts *store.ReadOptions) {
	filterFlags(flags, &opts.Filter)
	flags.BoolVar(&opts.AllowDamaged, "allow-damaged", false, "take damaged weight files byte for byte instead of refusing them")
}

func filtered(f store.Filter) bool { return len(f.Include)+len(f.Exclude) > 0 }

// remoteFlags are how a remote is reached. They override what was saved with its name.
type remoteFlags struct {
	address.Named
	timeout time.Duration
}

func (f *remoteFlags) registerSaved(flags *pflag.FlagSet) {
	flags.StringVarP(&f.RSH, "rsh", "e", "", "the ssh `command`, with any options")
	flags.StringVar(&f.RemoteBin, "remote-bin", "", "the `path` of mstore on the ssh host")
	flags.StringVar(&f.TokenFile, "token-file", "", "the `file` with the server's token (default $MSTORE_TOKEN)")
	flags.StringVar(&f.CAFile, "ca-file", "", "also trust the CA in this PEM `file`")
	flags.StringVar(&f.BWLimit, "bwlimit", "", "move at most this `rate` of bytes a second, such as 50M")
}

func (f *remoteFlags) register(flags *pflag.FlagSet) {
	f.registerSaved(flags)
	flags.DurationVar(&f.timeout, "timeout", time.Minute, "how long a link may carry nothing before it is tried anew")
}

func parseSize(flag, value string) (int64, error) {
	n, err := humanize.ParseBytes(cmp.Or(strings.TrimSuffix(value, "/s"), "0"))
	if err != nil || n > math.MaxInt64 {
		return 0, fault.Errorf(store.ErrUsage, "--%s %q is not a size such as 500k, 50M or 1GiB", flag, value)
	}
	return int64(n), nil
}

// lookUpRemote returns the remote that arg names, or else one with arg as its location.
func lookUpRemote(arg string) (*address.Named, error) {
	unnamed := &address.Named{Location: arg}
	if !address.IsName(arg) {
		return unnamed, nil
	}
	book, err := address.ReadBook(userdir.Remotes())
	if err != nil {
		return nil, err
	}
	return cmp.Or(book.Find(arg), unnamed), nil
}

// locationOf returns where a remote is, once openRemote has accepted it.
func locationOf(remote string) string {
	saved, err := lookUpRemote(remote)
	if err != nil {
		return remote
	}
	return saved.Location
}

// openRemote opens a remote by name or by location.
func (a *app) openRemote(arg string, f *remoteFlags) (*sync.Remote, error) {
	saved, err := lookUpRemote(arg)
	if err != nil {
		return nil, err
	}
	opts, err := f.options(saved)
	if err != nil {
		return nil, err
	}
	r, err := sync.Open(saved.Location, opts)
	if err == nil {
		a.closers, a.remoteUsed = append(a.closers, r), true
		r.OnBusy(func() { a.warn([]string{"the server is busy; waiting until it has room"}) })
	}
	return r, err
}

func (f *remoteFlags) options(saved *address.Named) (opts sync.RemoteOptions, err error) {
	opts = sync.RemoteOptions{RSH: cmp.Or(f.RSH, saved.RSH), RemoteBin: cmp.Or(f.RemoteBin, saved.RemoteBin), Timeout: f.timeout}
	if opts.BWLimit, err = parseSize("bwlimit", cmp.Or(f.BWLimit, saved.BWLimit)); err != nil {
		return opts, err
	}
	if opts.RootCAs, err = readCAs(cmp.Or(f.CAFile, saved.CAFile)); err != nil {
		return opts, err
	}
	opts.Token, err = readToken(cmp.Or(f.TokenFile, saved.TokenFile))
	if err != nil || opts.Token != "" {
		return opts, err
	}
	if env := os.Getenv("MSTORE_TOKEN"); env != "" {
		opts.Token, err = checkToken("MSTORE_TOKEN", env)
	}
	return opts, err
}

// completeRefs offers the store's refs, and lets the shell offer paths.
func (a *app) completeRefs(cmd *cobra.Command, _ []string, typed string) (refs []string, _ cobra.ShellCompDirective) {
	ctx := cmp.Or(cmd.Context(), context.Background())
	s, err := a.store(ctx)
	if err != nil || address.IsPath(typed) {
		return nil, cobra.ShellCompDirectiveDefault
	}
	if name, _, tagged := strings.Cut(typed, ":"); tagged {
		versions, _ := s.Versions(ctx, name)
		for _, v := range versions {
			for _, tag := range v.Tags {
				refs = append(refs, name+":"+tag)
			}
		}
		return refs, cobra.ShellCompDirectiveNoFileComp
	}
	models, _ := s.Models(ctx)
	for _, m := range models {
		refs = append(refs, m.Name)
	}
	return refs, cobra.ShellCompDirectiveDefault
}

// completeRemote offers the named remotes first, and refs after that.
func (a *app) completeRemote(cmd *cobra.Command, args []string, typed string) (names []string, _ cobra.ShellCompDirective) {
	if len(args) > 0 {
		return a.completeRefs(cmd, args, typed)
	}
	if book, err := address.ReadBook(userdir.Remotes()); err == nil {
		for _, r := range book.Remotes {
			names = append(names, r.Name)
		}
	}
	return names, cobra.ShellCompDirectiveDefault
}

func dryRunFlags(flags *pflag.FlagSet, opts *sync.Options) {
	flags.BoolVarP(&opts.DryRun, "dry-run", "n", false, "only estimate what would move")
	flags.BoolVar(&opts.Exact, "exact", false, "with -n, encode every missing chunk instead of a sample")
}
