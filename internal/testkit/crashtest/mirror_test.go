package crashtest

import (
	"context"

	"mstore/store"
	"mstore/sync"
)

// mirrorOf makes the store a mirror of another, which lasts as long as the tests.
func mirrorOf(source image, deletes bool) action {
	dir, _ := source.write()
	return func(ctx context.Context, s *store.Store) error {
		from, err := sync.Open(dir, sync.RemoteOptions{})
		must(err)
		defer from.Close()
		_, err = from.MirrorTo(ctx, sync.RemoteOf(s), sync.MirrorOptions{Delete: deletes})
		return err
	}
}

// mirrorTo copies the store into a new one, and demands that the copy lists the same.
func mirrorTo(ctx context.Context, s *store.Store) error {
	dir, remove := image{}.write()
	defer remove()
	want, err := stateOf(ctx, s)
	if err != nil {
		return err
	}
	return inTurn(func(ctx context.Context, to *store.Store) error {
		_, err := sync.RemoteOf(s).MirrorTo(ctx, sync.RemoteOf(to), sync.MirrorOptions{})
		return err
	}, holds(want)).on(dir, nil)
}

func mirrorOperations() []operation {
	first := from(add("m:base"), label, protect)()
	both := first.then(add("m:a"))
	old := from(add("m:base", "m:a"))()
	grown := old.then(add("m:b"))
	changed := grown.then(inTurn(rm("m:a"), label, protect))
	// Each version is listed as it arrives, and all else changes with the last entry.
	stage := func(s state) func() []state { return func() []state { return []state{s} } }
	return []operation{
		{name: "first mirror", before: func() image { return image{} }, run: mirrorOf(both, false), stages: stage(first.state())},
		{name: "mirror that removes", before: from(mirrorOf(old, false)), run: mirrorOf(changed, true), stages: stage(grown.state())},
	}
}

func mirrorSchedules() []schedule {
	// The mirror finds all of its version in packs that gc takes for dead.
	dead := from(add("m:base", "m:a", "other"), rm("m"))()
	retained := from(add("m:base", "m:a"), rm("m:base"))()
	mirror := mirrorOf(from(add("n:a"))(), false)
	return []schedule{
		{name: "paused mirror, gc", before: dead, first: mirror, second: gc(false)},
		{name: "paused mirror, gc that takes it for dead", before: dead, first: mirror, second: gc(true), mayFail: true},
		{name: "paused gc, mirror", before: dead, first: gc(false), second: mirror},
		{name: "paused source of a mirror, gc that recodes", before: retained, first: mirrorTo, second: gc(false)},
	}
}
