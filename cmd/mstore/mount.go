package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/text"
	"mstore/internal/mount"
	"mstore/internal/repo"
	"mstore/store"
)

func (a *app) mount() *cobra.Command {
	var opts mount.Options
	var cache string
	cmd := &cobra.Command{
		Use:   "mount DIR",
		Short: "Show every version as a read-only folder",
		Long: `Show every version as a read-only folder, DIR/NAME/TAG or DIR/NAME/@ROOT, until
Ctrl-C or SIGTERM. Only what is read is decoded, and each chunk is checked first:
damage is an I/O error, and a line on standard error names the file.

New versions and moved tags appear while the store is mounted. A file that is open
or mapped keeps its bytes, even if its version is removed and gc runs.

It needs Linux with FUSE. DIR must be new or empty.`,
		Example: `  mstore mount ~/models
  mstore mount /mnt/models --store s3://models/store --allow-other`,
		Args: takes(1, 1),
		ValidArgsFunction: func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
			return nil, cobra.ShellCompDirectiveFilterDirs
		},
		RunE: a.run(func(ctx context.Context, args []string) (err error) {
			if opts.Cache, err = cacheSize(cache); err != nil {
				return err
			}
			return a.runMount(ctx, args[0], opts)
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&cache, "cache", "", "keep at most this `size` of decoded chunks, beside the kernel's page cache (default 512MiB, or a quarter of a container's limit)")
	flags.BoolVar(&opts.AllowOther, "allow-other", false, "let every user of this machine read the mount")
	return cmd
}

func cacheSize(flag string) (int64, error) {
	if flag == "" {
		limit := debug.SetMemoryLimit(-1) // from GOMEMLIMIT or a container
		return max(mount.MinCache, min(mount.DefaultCache, limit/4)), nil
	}
	size, err := parseSize("cache", flag)
	if err == nil && size < mount.MinCache {
		return 0, fault.Errorf(store.ErrUsage, "--cache %s is too little: the least is 16MiB", flag)
	}
	return size, err
}

func (a *app) runMount(ctx context.Context, dir string, opts mount.Options) error {
	s, err := a.existingStore(ctx)
	if err != nil {
		return err
	}
	if err := repo.Of(s).CheckIsStore(ctx); err != nil {
		return err
	}
	// A closed terminal or pipe would otherwise kill the process, and leave a stale mount.
	signal.Ignore(syscall.SIGPIPE)
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		var stop func()
		ctx, stop = signal.NotifyContext(ctx, syscall.SIGHUP)
		defer stop()
	}
	opts.Mounted = func(dir string) error {
		return result(a, struct {
			Dir string `json:"dir"`
		}{dir}, []string{dir}, func() { a.printf("mounted %s at %s", a.storeLocation(), dir) })
	}
	opts.Note = func(note string) { fmt.Fprintln(os.Stderr, "note:", text.Line(note)) }
	opts.Failed = func(err error) {
		line := err.Error()
		if hint := fault.Hint(err); hint != "" {
			line += "; " + hint
		}
		fmt.Fprintln(os.Stderr, "mstore:", text.Line(line))
	}
	return mount.Run(ctx, repo.Of(s), dir, opts)
}
