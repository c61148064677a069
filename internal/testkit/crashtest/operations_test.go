package crashtest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"

	"mstore/internal/repo"
	"mstore/internal/repo/backend"
	"mstore/internal/repo/pack"
	"mstore/store"
	"mstore/sync"
)

// An operation is one row of the crash tests.
type operation struct {
	name   string
	before func() image
	run    action
	// intact, for a store that starts damaged, is all that must hold until run has succeeded.
	intact       action
	undoes       bool           // it needs what was removed, so a gc before it must keep that
	takesItsName bool           // once it has taken effect, running it again finds nothing
	stages       func() []state // that the store may pass through between the old state and the new
	bothStates   bool           // midway, the store may have the old names and the new
}

func from(actions ...action) func() image {
	return func() image { return image{}.then(inTurn(actions...)) }
}

func operations() []operation {
	littered := func() image {
		// base is wholly needed, other is wholly dead, and part shares a pack with a dead tensor.
		return from(add("m:base", "m:a", "other", "part"), rm("m:base", "other"))()
	}
	return append([]operation{
		{name: "first add", before: func() image { return image{} }, run: add("m:base")},
		{name: "add", before: from(add("m:base")), run: add("m:a")},
		{name: "add of removed data", before: from(add("m:base", "m:a"), rm("m:a")), run: add("n:a")},
		{name: "add of two parts", before: from(add("m:base")), run: inTurn(addPart("m:a", 0), addPart("m:a", 1))},
		{name: "pull", before: from(add("m:base")), run: pull("m:a")},
		{name: "load", before: from(add("m:base")), run: load("m:a")},
		{name: "tag", before: from(add("m:base")), run: tag("m:base", "n:v1")},
		{name: "rm", before: from(add("m:base", "m:a")), run: rm("m:base"), takesItsName: true},
		{name: "prune", before: from(add("m:base", "m:a", "m:b")), run: func(ctx context.Context, s *store.Store) error {
			_, err := s.Prune(ctx, "m", store.PruneOptions{KeepLast: 1})
			return err
		}},
		{name: "gc", before: littered, run: gc(false)},
		{name: "gc after a killed add and gc", run: gc(true), before: func() image {
			return littered().killed(add("m:b"), backend.StepRename, "names/").killed(gc(false), backend.StepRemove, "packs/")
		}},
		{name: "repair", run: repair("base"), intact: restores("other"), before: func() image {
			// One pack needs the donor, and a log entry can be corrected.
			base := from(add("m:base"))()
			img := base.then(add("m:a", "other"))
			copy(img[base.under("packs")[0]][2000:], "scribbled over")
			img["names/@m@/00000001"][5] ^= 4
			return img
		}},
		{name: "optimize", before: from(add("m:wide", "m:lora")), run: optimize},
		{name: "add of a derived copy", before: from(add("m:source")), run: add("m:derived")},
		{name: "optimize of a derived copy", before: from(format1, add("m:source", "m:derived"), upgrade), run: optimize},
		{name: "gc of a derived copy's source", before: from(add("m:source", "m:derived"), rm("m:source")), run: gc(false)},
		{name: "parity on", before: from(add("m:base")), run: parityOn},
		{name: "add with parity", before: from(parityOn, add("m:base")), run: add("m:a")},
		{name: "upgrade", before: from(format1, add("m:base")), run: upgrade},
	}, slices.Concat(historyOperations(), mirrorOperations())...)
}

func optimize(ctx context.Context, s *store.Store) error {
	_, err := s.Optimize(ctx, store.OptimizeOptions{})
	return err
}

// killed returns the store after a process has died just before its first such step.
func (img image) killed(a action, kind backend.StepKind, prefix string) image {
	dir, remove := img.write()
	defer remove()
	f := killAt(0, func(s backend.Step) bool {
		return s.Kind == kind && (strings.HasPrefix(s.Name, prefix) || strings.HasPrefix(s.To, prefix))
	})
	if err := a.on(dir, f.over(unsynced)); !errors.Is(err, syscall.EIO) {
		panic(fmt.Sprintf("no %s of %s was reached: %v", kind, prefix, err))
	}
	return readImage(dir)
}

// origin returns a store with m:base and ref, which lasts as long as the tests.
func origin(ref string) string {
	dir, _ := from(add(slices.Compact([]string{"m:base", ref})...))().write()
	return dir
}

func pull(ref string) action { return pullFrom(origin(ref), ref) }

func pullFrom(dir, ref string) action {
	return func(ctx context.Context, s *store.Store) error {
		r, err := sync.Open(dir, sync.RemoteOptions{})
		must(err)
		defer r.Close()
		_, err = r.Pull(ctx, s, ref, sync.Options{Force: true})
		return err
	}
}

func pushTo(dir, ref string) action {
	return func(ctx context.Context, s *store.Store) error {
		r, err := sync.Open(dir, sync.RemoteOptions{})
		must(err)
		defer r.Close()
		v, err := s.Version(ctx, ref)
		if err == nil {
			_, err = r.Push(ctx, v, sync.PushOptions{Options: sync.Options{Force: true}})
		}
		return err
	}
}

// load takes ref from a bundle that builds on m:base.
func load(ref string) action {
	bundle, err := os.MkdirTemp("", "")
	must(err)
	must(action(func(ctx context.Context, s *store.Store) error {
		base, errBase := s.Version(ctx, "m:base")
		v, err := s.Version(ctx, ref)
		must(errors.Join(errBase, err))
		_, err = sync.Save(ctx, bundle, []*store.Version{v}, sync.SaveOptions{Since: []*store.Version{base}})
		return err
	}).on(origin(ref), nil))
	return func(ctx context.Context, s *store.Store) error {
		_, err := sync.Load(ctx, s, bundle, sync.LoadOptions{})
		return err
	}
}

// key is equal for images that no test could tell apart. Files in tmp are never read.
func (img image) key() string {
	var b strings.Builder
	for _, name := range slices.Sorted(maps.Keys(img)) {
		if name != "index.db" && !strings.HasPrefix(name, "tmp/") {
			fmt.Fprintln(&b, name, pack.Checksum(img[name]))
		}
	}
	return b.String()
}

func parityOn(ctx context.Context, s *store.Store) error {
	_, err := s.SetParity(ctx, true, store.ParityOptions{})
	return err
}

func upgrade(ctx context.Context, s *store.Store) error {
	_, err := s.Upgrade(ctx)
	return err
}

// format1 makes an empty store as the first release would.
func format1(ctx context.Context, s *store.Store) error {
	return backend.PutSealed(ctx, repo.Of(s).Backend(), "format", struct {
		Version int    `json:"mstore"`
		ID      string `json:"id"`
	}{1, "old"})
}
