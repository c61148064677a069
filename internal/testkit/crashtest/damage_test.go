package crashtest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"

	"mstore/store"
	"mstore/sync"
)

// with returns a copy of the image in which one file is changed, or deleted if change returns nil.
func (img image) with(name string, change func(data []byte) []byte) image {
	changed := maps.Clone(img)
	changed[name] = change(slices.Clone(img[name]))
	if changed[name] == nil {
		delete(changed, name)
	}
	return changed
}

func deleted([]byte) []byte { return nil }

func scribbled(offset int) func([]byte) []byte {
	return func(data []byte) []byte {
		copy(data[(len(data)+offset)%len(data):], "scribble")
		return data
	}
}

func damaged(ctx context.Context, s *store.Store) error {
	if v, err := s.Verify(ctx, "", store.VerifyOptions{}); err != nil || v.OK {
		return errors.Join(err, errors.New("verify found nothing"))
	}
	return nil
}

// neverWrong lets a restore fail as damage, but not give wrong bytes.
func neverWrong(ref string) action {
	return func(ctx context.Context, s *store.Store) error {
		if err := restores(ref)(ctx, s); !errors.Is(err, store.ErrCorrupt) {
			return err
		}
		return nil
	}
}

func TestFlippedBits(t *testing.T) {
	t.Parallel()
	rng, start := newRand(t), from(add("m:base", "m:a"), tag("m:base", "m:v1"))()
	want, flips := start.state(), 0
	for _, name := range slices.Concat(start.under("packs"), start.under("versions"), start.under("names"), []string{"format"}) {
		size := len(start[name])
		// The header, the footer and its length, and then anywhere, with the table and the nodes favoured.
		offsets := []int{0, size - 1, size - 8}
		for range byEffort(1+size/1500, 10+size/200) {
			offsets = append(offsets, rng.IntN(size), size-1-rng.IntN(min(size, 3000)))
		}
		for _, offset := range offsets {
			img := start.with(name, func(data []byte) []byte {
				data[offset] ^= 1 << rng.IntN(8)
				return data
			})
			flips++
			if rng.IntN(2) == 0 {
				delete(img, "index.db")
			}
			if err := img.check(inTurn(neverWrong("m:a"), neverWrong("m:base"), damaged, repair(""), holds(want))); err != nil {
				t.Fatalf("with a bit flipped at %d in %s: %v", offset, name, err)
			}
		}
	}
	t.Log(flips, "flipped bits were found, and corrected with no other copy")
}

func TestDamagedIndex(t *testing.T) {
	t.Parallel()
	rng, old := newRand(t), from(add("m:base", "other"))()
	start := old.then(inTurn(add("m:a"), rm("m:base"), gc(false), tag("m:a", "n:v1")))
	cases := map[string]func([]byte) []byte{
		"deleted":     deleted,
		"empty":       func(data []byte) []byte { return data[:0] },
		"out of date": func([]byte) []byte { return old["index.db"] },
		"another's":   func([]byte) []byte { return from(add("wide"))()["index.db"] },
		"noise":       func(data []byte) []byte { return noise(rng, len(data)) },
	}
	used := len(strings.TrimRight(string(start["index.db"]), "\x00"))
	for range byEffort(8, 60) {
		at, page := rng.IntN(used), rng.IntN(used/blockSize)*blockSize
		cases[fmt.Sprint("cut at ", at)] = func(data []byte) []byte { return data[:at] }
		cases[fmt.Sprint("scrambled at ", at)] = func(data []byte) []byte { copy(data[at:], noise(rng, 64)); return data }
		cases[fmt.Sprint("zeroed at ", page)] = func(data []byte) []byte { clear(data[page:][:blockSize]); return data }
		cases[fmt.Sprint("page header at ", page+at%48)] = func(data []byte) []byte { data[page+at%48] ^= 1 << (at % 8); return data }
	}
	before, after := start.state(), start.then(add("m:b")).state()
	for _, name := range slices.Sorted(maps.Keys(cases)) {
		img := start.with("index.db", cases[name])
		if err := errors.Join(img.check(holds(before)), img.check(inTurn(add("m:b"), gc(false), holds(after)))); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	t.Log(len(cases), "damaged indexes")
}

func repairFrom(dir string) action {
	return func(ctx context.Context, s *store.Store) error {
		r, err := sync.Open(dir, sync.RemoteOptions{})
		must(err)
		defer r.Close()
		repaired, err := r.Repair(ctx, s, sync.RepairOptions{})
		if err == nil && !repaired.OK {
			return fmt.Errorf("after a repair: %+v", repaired.Problems)
		}
		return err
	}
}

// gcStops demands that gc refuses, and deletes nothing.
func gcStops(img image) error {
	dir, remove := img.write()
	defer remove()
	if err := gc(true).on(dir, nil); !errors.Is(err, store.ErrCorrupt) {
		return fmt.Errorf("gc did not stop: %w", err)
	} else if !slices.Equal(readImage(dir).under("packs"), img.under("packs")) {
		return errors.New("gc changed the packs")
	}
	return nil
}

// TestHealing harms the pack of a base, and so also a delta against it, and heals both in each way.
func TestHealing(t *testing.T) {
	t.Parallel()
	base := from(add("m:base"))()
	start, name, good := base.then(inTurn(add("m:a", "other"), rm("other"))), base.under("packs")[0], origin("m:base")
	want := start.state()
	for harm, change := range map[string]func([]byte) []byte{
		"chunk": scribbled(2000), "table": scribbled(-40), "deleted": deleted,
		"cut short": func(data []byte) []byte { return data[:len(data)/2] }, "emptied": func(data []byte) []byte { return data[:0] },
	} {
		for _, index := range []func([]byte) []byte{slices.Clone[[]byte], deleted} {
			img := start.with(name, change).with("index.db", index).then(damaged)
			if err := gcStops(img); err != nil {
				t.Errorf("%s: %v", harm, err)
			}
			for cure, heal := range map[string]action{
				"repair from files": repair("base"), "repair from a remote": repairFrom(good),
				"add": add("m:base"), "pull": pullFrom(good, "m:base"),
				"push": func(_ context.Context, s *store.Store) error { return pushTo(locationOf(s), "m:base").on(good, nil) },
			} {
				if err := img.check(inTurn(heal, tag("m:a", "m:latest"), holds(want), repair(""), gc(false), holds(want))); err != nil {
					t.Errorf("%s, then %s: %v", harm, cure, err)
				}
			}
		}
	}
}

func TestRepairUsesWhatIsLeft(t *testing.T) {
	t.Parallel()
	base := from(add("m:base"))()
	start, name := base.then(add("m:a", "other")), base.under("packs")[0]
	want := start.state()
	incomplete := func(ctx context.Context, s *store.Store) error {
		if r, err := s.Repair(ctx, store.RepairOptions{}); err != nil || r.OK {
			return errors.Join(err, errors.New("the repair claims success"))
		}
		return nil
	}
	// Here base is whole, but only as a delta, and so too deep to be the base of a.
	deep := start.with(name, deleted)
	for file, data := range from(add("m:b", "m:base"))() {
		if strings.HasPrefix(file, "packs/") {
			deep[file] = data
		}
	}
	slandered := maps.Clone(start)
	slandered["damaged/"], slandered["damaged/"+path.Base(name)+".8"] = nil, []byte{}
	noRecord := start.with(start.under("versions")[0], deleted)
	for what, err := range map[string]error{
		"a base that lies too deep":   deep.check(inTurn(damaged, repair(""), holds(want))),
		"a sound copy that is marked": errors.Join(gcStops(slandered), slandered.check(inTurn(repair(""), gc(false), holds(want)))),
		"a lost table from the index": start.with(name, func(data []byte) []byte { return data[:len(data)-300] }).check(inTurn(repair(""), holds(want))),
		"a delta, when its base is beyond help": start.with(name, scribbled(2000)).check(inTurn(
			incomplete, incomplete, rm("m:base"), repair("a"), gc(false), restores("m:a"))),
		"the rest, once the damaged versions are removed": start.with(name, scribbled(-40)).with("index.db", deleted).check(inTurn(
			incomplete, rm("m", "other"), add("wide"), repair(""), gc(false), restores("wide"))),
		"a record from the tree": errors.Join(gcStops(noRecord), noRecord.check(inTurn(damaged, repair(""), holds(want)))),
		"the format file":        start.with("format", deleted).check(inTurn(damaged, repair(""), holds(want))),
	} {
		if err != nil {
			t.Errorf("%s: %v", what, err)
		}
	}
}

// TestLostLogEntries includes whole logs: gc must not take their versions for garbage.
func TestLostLogEntries(t *testing.T) {
	t.Parallel()
	start := from(add("m:base", "m:a", "m:b", "other"))()
	noLogs := maps.Clone(start)
	maps.DeleteFunc(noLogs, func(name string, _ []byte) bool { return strings.HasPrefix(name, "names/") })
	for what, img := range map[string]image{
		"the first": start.with("names/@m@/00000001", deleted), "a garbled one": start.with("names/@m@/00000002", scribbled(10)),
		"the last": start.with("names/@m@/00000003", deleted), "all": noLogs,
	} {
		if err := errors.Join(gcStops(img), img.check(inTurn(damaged, repair(""), gc(false), holds(start.state())))); err != nil {
			t.Errorf("%s: %v", what, err)
		}
	}
}

// TestGCKeepsTheSoundTwin has two copies of everything, and unnoticed damage in either.
func TestGCKeepsTheSoundTwin(t *testing.T) {
	t.Parallel()
	start, twin := from(add("m:base"))(), from(add("m:base"))()
	start[twin.under("packs")[0]] = twin[twin.under("packs")[0]]
	for _, name := range start.under("packs") {
		if err := start.with(name, scribbled(2000)).check(inTurn(gc(false), holds(start.state()))); err != nil {
			t.Error(err)
		}
	}
}
