package crashtest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"mstore/merkle"
	"mstore/store"
)

// A site is a store, and the plain map that says what it should hold.
type site struct {
	dir, location string
	want          map[string]bool // refs such as m:a, whose tag names the sample
}

func (s *site) do(a action) error {
	st, err := openAs(s.location, s.dir, nil)
	if err != nil {
		return err
	}
	return errors.Join(a(context.Background(), st), st.Close())
}

// matches compares the store with the map, by names and by bytes.
func (s *site) matches(ctx context.Context, st *store.Store) error {
	got, err := stateOf(ctx, st)
	if err != nil {
		return err
	}
	want := state{}
	for ref := range s.want {
		name, tag, _ := strings.Cut(ref, ":")
		root := samples()[tag].root
		want[ref], want[name+"@"+root.String()] = root, root
		if _, ok := got[name+":latest"]; !ok {
			return fmt.Errorf("%s has no latest", name)
		}
	}
	maps.DeleteFunc(got, func(ref string, _ merkle.ID) bool { return strings.HasSuffix(ref, ":latest") })
	if !maps.Equal(got, want) {
		return fmt.Errorf("the store has %v, and should have %v", slices.Sorted(maps.Keys(got)), slices.Sorted(maps.Keys(want)))
	}
	for ref := range s.want {
		if err := restores(ref)(ctx, st); err != nil {
			return err
		}
	}
	return nil
}

func newSites(t *testing.T, n int) (sites []*site) {
	for range n {
		dir, remove := image{}.write()
		t.Cleanup(remove)
		sites = append(sites, &site{dir, dir, map[string]bool{}})
	}
	return sites
}

func TestModel(t *testing.T) {
	t.Parallel()
	runs, steps := 2, 100
	if *thorough {
		runs, steps = 6, 400
	}
	for run := range runs {
		t.Run(fmt.Sprint(run), func(t *testing.T) {
			t.Parallel()
			t.Log("seed", *seed)
			runModel(t, rand.New(rand.NewPCG(*seed, uint64(run))), steps)
		})
	}
}

func runModel(t *testing.T, rng *rand.Rand, steps int) {
	sites := newSites(t, 3)
	sites[2].location = "far://" + sites[2].dir // it keeps spare copies, as on S3
	tags := slices.Sorted(maps.Keys(samples()))
	var history []string
	for range steps {
		i := rng.IntN(3)
		here, there := sites[i], sites[(i+1+rng.IntN(2))%3]
		changed, kind := here, []string{"add", "add", "push", "pull", "rm", "rm", "gc"}[rng.IntN(7)]
		ref := []string{"m:", "n:"}[rng.IntN(2)] + tags[rng.IntN(len(tags))]
		source := here
		if kind == "pull" {
			source = there
		}
		has := slices.Sorted(maps.Keys(source.want))
		if len(has) == 0 {
			kind = "add"
		} else if kind != "add" {
			ref = has[rng.IntN(len(has))]
		}
		var a action
		switch kind {
		case "add":
			a, here.want[ref] = add(ref), true
		case "push":
			a, there.want[ref], changed = pushTo(there.dir, ref), true, there
		case "pull":
			a, here.want[ref] = pullFrom(there.dir, ref), true
		case "rm":
			a = rm(ref)
			delete(here.want, ref)
		case "gc":
			a = inTurn(gc(false), verify)
		}
		history = append(history, fmt.Sprint(i, " ", kind, " ", ref))
		if err := errors.Join(here.do(a), changed.do(changed.matches)); err != nil {
			t.Fatalf("after %q: %v", history, err)
		}
	}
	for _, s := range sites {
		for ref := range s.want {
			must(s.do(rm(ref)))
		}
		if err := errors.Join(s.do(gc(false)), tidy(s.dir)); err != nil {
			t.Fatal(err)
		}
		img := readImage(s.dir)
		if len(img.under("packs"))+len(img.under("versions")) > 0 || img["index.db"] != nil {
			t.Errorf("an emptied store still has %v", slices.Concat(img.under("packs"), img.under("versions")))
		}
	}
}

// TestMutualDeltas has one store keep a as a delta of b, and the other b as a
// delta of a. However they then trade and drop them, no cycle may form.
func TestMutualDeltas(t *testing.T) {
	t.Parallel()
	orders := [2]image{from(add("m:a", "m:b"))(), from(add("m:b", "m:a"))()}
	for _, gone := range [][2]string{{"m:a", "m:b"}, {"m:b", "m:a"}, {"m:a", "m:a"}} {
		for _, collect := range []action{inTurn(), gc(false)} {
			sites := newSites(t, 2)
			for i, s := range sites {
				var remove func()
				s.dir, remove = orders[i].write()
				defer remove()
				s.location, s.want = s.dir, map[string]bool{"m:a": true, "m:b": true}
			}
			x, y := sites[0], sites[1]
			for _, step := range []func() error{
				func() error { return x.do(inTurn(rm(gone[0]), collect, pullFrom(y.dir, gone[0]))) },
				func() error { return y.do(inTurn(rm(gone[1]), collect)) },
				func() error { return x.do(inTurn(pushTo(y.dir, gone[1]), gc(false), verify, x.matches)) },
				func() error { return y.do(inTurn(gc(false), verify, y.matches)) },
			} {
				if err := step(); err != nil {
					t.Fatalf("after dropping %v: %v", gone, err)
				}
			}
		}
	}

	// With both stores' packs in one, each chunk is there alone and as a delta of the other.
	merged := maps.Clone(orders[0])
	for _, name := range orders[1].under("packs") {
		merged[name] = orders[1][name]
	}
	collected := merged.then(gc(false))
	if err := collected.check(holds(orders[0].state())); err != nil {
		t.Fatal(err)
	}
	if got, one := collected.size("packs"), orders[0].size("packs"); got > one*102/100 {
		t.Errorf("gc kept %d bytes, where one store has %d", got, one)
	}
}
