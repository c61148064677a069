package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/progress"
	"mstore/internal/lib/userdir"
	"mstore/internal/net/address"
	"mstore/internal/repo/catalog"
	"mstore/store"
)

// An app is what all commands share: the global flags, the output, and what is open.
type app struct {
	storeFlag   string
	json, quiet bool

	out      *bufio.Writer // to stdout
	stdout   watchedStdout
	progress *progress.Display

	started       bool // the command line was accepted
	printsEvents  bool // the command keeps running, and prints a line for each event
	remoteUsed    bool
	worksOnRemote bool // instead of the store

	opened          *store.Store
	storeWasMissing bool // it was named, and did not exist when it was opened
	closers         []io.Closer
}

func newApp() *app {
	a := &app{progress: progress.New(os.Stderr)}
	a.out = bufio.NewWriter(&a.stdout)
	return a
}

// close returns the command's failure, if any, with whatever else fails now.
func (a *app) close(failure error) error {
	errs := []error{failure}
	if err := a.out.Flush(); !errors.Is(failure, err) {
		errs = append(errs, err)
	}
	for _, c := range a.closers {
		errs = append(errs, c.Close())
	}
	return errors.Join(errs...)
}

func (a *app) command() *cobra.Command {
	root := &cobra.Command{
		Use:   "mstore",
		Short: "A content-addressed model store with delta sync",
		Long: `mstore keeps versions of models, and moves them between hosts. It stores and sends
only the chunks that differ, as numeric deltas, and gives every file back byte for byte.

A REF is NAME, NAME:TAG or NAME@ROOT. NAME alone means NAME:latest.

Exit codes: 0 success, 1 failure, 2 wrong usage, 3 no such store, model or
version, 4 data differs or is damaged, 130 interrupted.`,
		Example: `  mstore add ./SmolLM2-135M smol:base
  mstore add ./SmolLM2-135M-Instruct smol:instruct
  mstore estimate smol:instruct --to gpu1:models
  mstore push gpu1:models smol:instruct
  mstore checkout smol:base ./restored`,
		Version:       buildVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	flags := root.PersistentFlags()
	flags.StringVar(&a.storeFlag, "store", "", "the store's `folder`, or s3://bucket/prefix (default $MSTORE_DIR, else mstore in your data folder)")
	flags.BoolVar(&a.json, "json", false, "print the result as JSON")
	flags.BoolVarP(&a.quiet, "quiet", "q", false, "print only the root, or a list's names or roots, and no progress")
	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Keep models:", []*cobra.Command{a.add(), a.importHub(), a.checkout(), a.mount(), a.tag()}},
		{"Look at them:", []*cobra.Command{a.ls(), a.show(), a.cat(), a.diff()}},
		{"Track and guard their names:", []*cobra.Command{a.log(), a.undo(), a.label(), a.mv(), a.protect(), a.unprotect()}},
		{"Move them:", []*cobra.Command{a.estimate(), a.push(), a.pull(), a.mirror(), a.remote(), a.serve(), a.token(), a.save(), a.load()}},
		{"Look after the store:", append(a.careCommands(), a.optimize())},
		{"Vouch for them:", []*cobra.Command{a.manifest(), a.sign(), a.prove(), a.verifyProof(), a.release()}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, cmd := range group.commands {
			cmd.GroupID = group.title
			root.AddCommand(cmd)
		}
	}
	root.AddCommand(a.version(), a.serveStdio(), a.servePython())
	root.InitDefaultCompletionCmd()
	root.InitDefaultHelpCmd()
	for _, cmd := range root.Commands() {
		if cmd.Name() == "help" {
			cmd.Example = "  mstore help remote add"
			cmd.Args = func(_ *cobra.Command, topic []string) error {
				_, _, err := root.Find(topic)
				return err
			}
		}
		if !cmd.Runnable() {
			// Without this, cobra answers an unknown subcommand with help and success.
			cmd.Args, cmd.RunE = cobra.NoArgs, func(cmd *cobra.Command, _ []string) error {
				return fault.Errorf(store.ErrUsage, "%s needs a subcommand", cmd.Name())
			}
		}
	}
	refuseRepeats(root)
	return root
}

// run adapts a command's body to cobra. Errors from before it are wrong usage.
func (a *app) run(body func(ctx context.Context, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		if err := checkValues(cmd, args); err != nil {
			return err
		}
		if err := a.expandTildes(cmd, args); err != nil {
			return err
		}
		follows, _ := cmd.Flags().GetBool("follow") // false for a command with no such flag
		a.started, a.printsEvents = true, follows || cmd.Name() == "serve"
		defer a.tellIfStoreCreated(cmd.Context())
		return body(cmd.Context(), args)
	}
}

func (a *app) namedStore() string { return cmp.Or(a.storeFlag, os.Getenv("MSTORE_DIR")) }

func (a *app) storeLocation() string { return cmp.Or(a.namedStore(), userdir.Store()) }

// store opens the store, once.
func (a *app) store(ctx context.Context) (*store.Store, error) {
	if a.opened != nil {
		return a.opened, nil
	}
	named, err := a.expandTilde(a.namedStore())
	if err != nil {
		return nil, err
	}
	a.storeFlag = named
	location := a.storeLocation()
	at, _ := address.Parse(location)
	if at.Kind == address.SSH && !strings.Contains(location, "://") {
		err := fault.Errorf(store.ErrUsage, "the store %s looks like a remote; a store is a folder or an s3:// URL", location)
		return nil, fault.WithHint(err, "reach a host with push, pull or --remote; write a folder as ./"+location)
	}
	s, err := store.Open(ctx, location)
	if err != nil {
		return nil, err
	}
	a.opened, a.closers = s, append(a.closers, s)
	a.storeWasMissing = named != "" && errors.Is(s.CheckExists(ctx), store.ErrNotFound)
	return s, nil
}

// stored opens a version in the store.
func (a *app) stored(ctx context.Context, ref string) (*store.Version, error) {
	s, err := a.store(ctx)
	if err != nil {
		return nil, err
	}
	return s.Version(ctx, ref)
}

// refOrPath opens an argument that may be either. It is a path if it starts with
// . or /, and otherwise whichever exists.
func (a *app) refOrPath(ctx context.Context, arg string, opts store.ReadOptions) (*store.Version, error) {
	return a.refOrPathIn(ctx, a.stored, arg, opts)
}

// refOrPathIn is refOrPath for the refs that open knows.
func (a *app) refOrPathIn(ctx context.Context, open opener, arg string, opts store.ReadOptions) (*store.Version, error) {
	if !address.IsPath(arg) {
		_, statErr := os.Lstat(arg)
		_, refErr := catalog.ParseRef(arg)
		v, err := open(ctx, arg)
		switch {
		case statErr == nil && err == nil:
			name, _, _ := strings.Cut(strings.ReplaceAll(arg, "@", ":"), ":")
			err := fault.Errorf(store.ErrUsage, "%s is both a stored version and a path", arg)
			return nil, fault.WithHint(err, fmt.Sprintf("write ./%s for the path, or %s@%s for the version", arg, name, v.Root.Short()))
		case statErr != nil && refErr != nil:
			return nil, fmt.Errorf("%s is not a path, and %w", arg, refErr)
		case statErr != nil || refErr == nil && !errors.Is(err, store.ErrNotFound):
			return v, err
		}
	}
	opts.Progress = a.report()
	v, err := store.Hash(ctx, arg, opts)
	if err == nil {
		a.warn(v.Notes)
	}
	return v, err
}

// isStored tells a version in a store from one that was read from plain files.
func isStored(v *store.Version) bool { return !v.Created.IsZero() }

// filteredRefOrPath is refOrPath, but refuses filters that it could not apply.
func (a *app) filteredRefOrPath(ctx context.Context, arg string, opts store.ReadOptions) (*store.Version, error) {
	return a.filteredRefOrPathIn(ctx, a.stored, arg, opts)
}

// filteredRefOrPathIn is filteredRefOrPath for the refs that open knows.
func (a *app) filteredRefOrPathIn(ctx context.Context, open opener, arg string, opts store.ReadOptions) (*store.Version, error) {
	v, err := a.refOrPathIn(ctx, open, arg, opts)
	if err == nil && filtered(opts.Filter) && isStored(v) {
		return nil, fault.Errorf(store.ErrUsage, "%s is a stored version, which is taken whole; filters apply to folders", arg)
	}
	return v, err
}
