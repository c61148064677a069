package crashtest

import (
	"context"
	"errors"
	"strings"
	"testing"

	"mstore/store"
)

// addPart stores a sample's weights as part 0 of 2, or its other file as part 1. The group's ID is the ref.
func addPart(ref string, index int) action {
	return func(ctx context.Context, s *store.Store) error {
		opts := store.AddOptions{Part: store.Part{Group: ref, Index: index, Count: 2}}
		opts.Filter.Include = []string{[]string{"*.safetensors", "*.json"}[index]}
		_, err := s.Add(ctx, samples()[ref[strings.Index(ref, ":")+1:]].dir, ref, opts)
		return err
	}
}

// partSchedules have the writer's base, or all of its data, in packs that gc takes for dead.
func partSchedules() []schedule {
	dead := from(add("m:base", "m:a", "other"), rm("m"))()
	first, last := addPart("n:b", 0), addPart("n:b", 1)
	return []schedule{
		{name: "paused parts, gc", before: dead, first: inTurn(first, last), second: gc(false)},
		{name: "paused gc, parts", before: dead, first: gc(false), second: inTurn(first, last)},
		{name: "paused part, the other part and gc", before: dead, first: first, second: inTurn(last, gc(false))},
		{name: "paused last part, the same part and gc", before: dead.then(first), first: last, second: inTurn(last, gc(false))},
	}
}

// TestKilledPartBesideGC kills each writer of a group at each step that changes anything, while a gc is
// paused somewhere in its work. The version must be whole or absent, and running that writer again must complete it.
func TestKilledPartBesideGC(t *testing.T) {
	t.Parallel()
	rng, dead := newRand(t), from(add("m:base", "m:a", "other"), rm("m"))()
	finished := dead.then(add("n:b")).state()
	for _, c := range []struct {
		name                  string
		before, victim, after action
	}{
		{"first part", inTurn(), addPart("n:b", 0), addPart("n:b", 1)},
		{"last part", addPart("n:b", 0), addPart("n:b", 1), inTurn()},
		{"last part with the weights", addPart("n:b", 1), addPart("n:b", 0), inTurn()},
	} {
		before, kills := dead.then(c.before), 0
		for n, done := 0, false; !done; n++ {
			if n > 0 && !sampled(rng, 3) {
				continue
			}
			dir, remove := before.write()
			collector, _ := start(inFolder{dir, remove}, gc(false), rng.IntN(120), nil)
			f := killAt(n, changes)
			_ = c.victim.on(dir, f.over(unsynced)) // the checks hold whatever it reports
			done, kills = f.hit == nil, kills+1
			err := errors.Join(collector.finish(),
				inTurn(c.after, gc(false), holds(dead.state(), finished), c.victim, holds(finished), gc(true), holds(finished)).on(dir, nil))
			if err = errors.Join(err, tidy(dir)); err != nil {
				t.Fatalf("%s, killed at %+v: %v", c.name, f.hit, err)
			}
			remove()
		}
		if kills < 5 {
			t.Errorf("%s: the harness has missed steps", c.name)
		}
		t.Logf("%s: %d kills", c.name, kills)
	}
}

// TestAcknowledgedPartSurvives cuts the power after a part, which its writer will not store again.
func TestAcknowledgedPartSurvives(t *testing.T) {
	t.Parallel()
	before := from(add("m:base"))()
	dir, remove := before.write()
	defer remove()
	d := newDisk(dir)
	must(addPart("m:a", 0).on(dir, d.step))
	for _, c := range []cut{dropAll, garbleData, shuffle} {
		err := d.image(c, newRand(t)).check(inTurn(gc(false), addPart("m:a", 1), holds(before.then(add("m:a")).state())))
		if err != nil {
			t.Errorf("power cut of kind %d: %v", c, err)
		}
	}
}
