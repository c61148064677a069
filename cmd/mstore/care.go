package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"mstore/internal/lib/fault"
	"mstore/store"
)

func (a *app) careCommands() []*cobra.Command {
	return []*cobra.Command{a.du(), a.rm(), a.prune(), a.gc(), a.verify(), a.repair(), a.parity(), a.upgrade()}
}

// A storeOrRemote is a store or a remote, to be listed or looked after.
type storeOrRemote interface {
	CheckExists(context.Context) error
	Models(context.Context) ([]store.Model, error)
	Versions(ctx context.Context, name string) ([]store.Info, error)
	Groups(context.Context) ([]store.Group, error)
	Usage(ctx context.Context, name string) (*store.Usage, error)
	Remove(ctx context.Context, refs []string, opts store.RemoveOptions) (*store.Removed, error)
	Prune(ctx context.Context, name string, opts store.PruneOptions) (*store.Removed, error)
	GC(context.Context, store.GCOptions) (*store.Collected, error)
	Verify(ctx context.Context, ref string, opts store.VerifyOptions) (*store.Verdict, error)
}

// whereFlags choose between the store and a remote.
type whereFlags struct {
	remote string
	reach  remoteFlags
}

func (f *whereFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.remote, "remote", "", "work on this `remote` instead of the store")
	f.reach.register(flags)
}

func (f *whereFlags) given() bool { return f.remote != "" }

// withStoreOrRemote adapts a command's body to cobra, and opens what it works on.
func (a *app) withStoreOrRemote(f *whereFlags, body func(ctx context.Context, k storeOrRemote, args []string) error) func(*cobra.Command, []string) error {
	return a.run(func(ctx context.Context, args []string) (err error) {
		var k storeOrRemote
		if f.given() {
			k, err = a.openRemote(f.remote, &f.reach)
		} else {
			k, err = a.store(ctx)
		}
		if err != nil {
			return err
		}
		return body(ctx, k, args)
	})
}

// A storeCommand is the body of a command that works on the store alone.
type storeCommand func(ctx context.Context, s *store.Store, args []string) error

// withStore adapts such a body to cobra.
func (a *app) withStore(body storeCommand) func(*cobra.Command, []string) error {
	return a.run(func(ctx context.Context, args []string) error {
		s, err := a.store(ctx)
		if err != nil {
			return err
		}
		return body(ctx, s, args)
	})
}

// refuseRemote is for a flag that no request carries. A remote would do the rest without it, and take too much.
func refuseRemote(flag string) error {
	err := fault.Errorf(store.ErrUsage, "%s does not work with --remote", flag)
	return fault.WithHint(err, "run the command where the store is, or name a folder or a bucket with --store")
}

// checkNamed refuses a store that was named and does not exist, which would otherwise pass
// for an empty one. The default store cannot be mistyped. Other faults are the command's to meet.
func (a *app) checkNamed(ctx context.Context, k storeOrRemote) error {
	if _, local := k.(*store.Store); local && a.namedStore() == "" {
		return nil
	}
	if err := k.CheckExists(ctx); errors.Is(err, store.ErrNotFound) {
		return err
	}
	return nil
}

// existingStore opens the store for a command that never creates one.
func (a *app) existingStore(ctx context.Context) (*store.Store, error) {
	s, err := a.store(ctx)
	if err != nil {
		return nil, err
	}
	return s, a.checkNamed(ctx, s)
}

// optional returns the only argument, or "".
func optional(args []string) string {
	if len(args) == 0 {
		return ""
	}
	return args[0]
}
