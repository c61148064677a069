package crashtest

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"mstore/internal/testkit/modeltest"
	"mstore/store"
)

// withOptimizer returns a sample that slims to the one that save makes of m.
func withOptimizer(m modeltest.Model, seed uint64) *sample {
	s := save(m)
	must(os.WriteFile(filepath.Join(s.dir, "optimizer.safetensors"), modeltest.New(seed, 0, 2).Safetensors("F32"), 0o666))
	v, err := store.Hash(context.Background(), s.dir, store.ReadOptions{})
	must(err)
	s.root = v.Root
	return s
}

func undo(name string, entry int) action {
	return func(ctx context.Context, s *store.Store) error {
		_, err := s.Undo(ctx, name, store.UndoOptions{Entry: entry})
		return err
	}
}

func move(name, newName string) action {
	return func(ctx context.Context, s *store.Store) error {
		_, err := s.Move(ctx, name, newName)
		return err
	}
}

func slim(ctx context.Context, s *store.Store) error {
	_, err := s.Prune(ctx, "m", store.PruneOptions{KeepLast: 1, Slim: []string{"optimizer*"}})
	return err
}

func label(ctx context.Context, s *store.Store) error {
	_, err := s.Label(ctx, "m:base", store.LabelOptions{Set: map[string]string{"loss": "1"}})
	return err
}

func protect(ctx context.Context, s *store.Store) error {
	_, err := s.Protect(ctx, "m:base")
	return err
}

func unprotect(ctx context.Context, s *store.Store) error {
	_, err := s.Unprotect(ctx, "m:base")
	return err
}

func gcKeepingRemoved(ctx context.Context, s *store.Store) error {
	_, err := s.GC(ctx, store.GCOptions{KeepRemoved: time.Hour})
	return err
}

// gcBetweenTries takes every other process for dead, and leaves what the operation needs to be run again.
func (op operation) gcBetweenTries(ctx context.Context, s *store.Store) error {
	opts := store.GCOptions{Unfinished: true}
	if op.undoes {
		opts.KeepRemoved = time.Hour
	}
	_, err := s.GC(ctx, opts)
	return err
}

func historyOperations() []operation {
	run := add("m:full-a", "m:full-b", "m:base")
	return []operation{
		{name: "label", before: from(add("m:base", "m:a")), run: label},
		{name: "protect", before: from(add("m:base")), run: protect},
		{name: "unprotect", before: from(add("m:base"), protect), run: unprotect},
		{name: "undo", before: from(add("m:base", "m:a"), rm("m")), run: undo("m", 3), undoes: true},
		{name: "slim", before: from(run), run: slim},
		{name: "undo of a slim", before: from(run, slim), run: undo("m", 4), undoes: true},
		{name: "mv", before: from(add("m:base", "m:a")), run: move("m", "n"), takesItsName: true, bothStates: true},
		{name: "gc that keeps a removal, and undo", before: from(add("other"), rm("other"), gc(false), add("m:base", "m:a"), rm("m:base")), run: inTurn(gcKeepingRemoved, undo("m", 3)), undoes: true},
	}
}

func historySchedules() []schedule {
	removed := from(add("m:base", "m:a", "other"), rm("m"))()
	retained := from(add("m:base", "m:a"), rm("m:base"))()
	run := from(add("other", "m:full-a", "m:base"), rm("other"))()
	undoIfPossible := func(ctx context.Context, s *store.Store) error {
		err := undo("m", 3)(ctx, s)
		if errors.Is(err, store.ErrNotFound) {
			return add("m:base", "m:a")(ctx, s)
		}
		return err
	}
	return []schedule{
		{name: "paused undo, gc", before: removed, first: undo("m", 3), second: gc(false), mayFail: true},
		{name: "paused undo, gc that takes it for dead", before: removed, first: undo("m", 3), second: gc(true), mayFail: true},
		{name: "paused undo, gc that keeps removals", before: removed, first: undo("m", 3), second: gcKeepingRemoved},
		{name: "paused gc, undo", before: removed, first: gc(false), second: undoIfPossible},
		{name: "paused mv, gc that recodes", before: retained, first: move("m", "n"), second: gc(false)},
		{name: "paused gc that recodes, mv", before: retained, first: gc(false), second: move("m", "n")},
		{name: "paused slim, gc", before: run, first: slim, second: gc(false)},
		{name: "paused gc, slim", before: run, first: gc(false), second: slim},
	}
}
