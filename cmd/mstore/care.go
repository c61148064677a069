package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"mstore/merkle"
	"mstore/store"
	"mstore/sync"
)

func (a *app) careCommands() []*cobra.Command {
	return []*cobra.Command{a.du(), a.rm(), a.prune(), a.gc(), a.verify(), a.repair(), a.parity(), a.upgrade()}
}

// A storeOrRemote is a store or a remote, to be read, edited or looked after.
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
	Version(ctx context.Context, ref string) (*store.Version, error)
	Log(ctx context.Context, name string) ([]store.LogEntry, error)
	Tag(ctx context.Context, ref, newRef string, opts store.TagOptions) (merkle.ID, error)
	Label(ctx context.Context, ref string, opts store.LabelOptions) (store.Info, error)
	Move(ctx context.Context, name, newName string) (*store.Moved, error)
	Protect(ctx context.Context, ref string) (*store.Protection, error)
	Unprotect(ctx context.Context, ref string) (*store.Protection, error)
	Undo(ctx context.Context, name string, opts store.UndoOptions) (*store.Undone, error)
	Parity(context.Context) (*store.Parity, error)
	SetParity(ctx context.Context, on bool, opts store.ParityOptions) (*store.Parity, error)
	Upgrade(context.Context) (*store.Upgraded, error)
	Warnings() []string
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

// remoteInstead opens the remote that takes the store's place.
func (a *app) remoteInstead(f *whereFlags) (*sync.Remote, error) {
	a.worksOnRemote = true
	return a.openRemote(f.remote, &f.reach)
}

// withStoreOrRemote adapts a command's body to cobra, and opens what it works on.
func (a *app) withStoreOrRemote(f *whereFlags, body func(ctx context.Context, k storeOrRemote, args []string) error) func(*cobra.Command, []string) error {
	return a.run(func(ctx context.Context, args []string) (err error) {
		var k storeOrRemote
		if f.given() {
			k, err = a.remoteInstead(f)
		} else {
			k, err = a.store(ctx)
		}
		if err != nil {
			return err
		}
		return body(ctx, k, args)
	})
}

// An opener opens the version that a ref names.
type opener func(ctx context.Context, ref string) (*store.Version, error)

// withOpener is withStoreOrRemote for a command that also takes paths, and then needs no store.
func (a *app) withOpener(f *whereFlags, body func(ctx context.Context, open opener, args []string) error) func(*cobra.Command, []string) error {
	return a.run(func(ctx context.Context, args []string) error {
		if !f.given() {
			return body(ctx, a.stored, args)
		}
		r, err := a.remoteInstead(f)
		if err != nil {
			return err
		}
		var last *store.Version // whose part of the next tree need not travel again
		open := func(ctx context.Context, ref string) (v *store.Version, err error) {
			last, err = r.VersionLike(ctx, ref, last)
			return last, err
		}
		return body(ctx, open, args)
	})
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
