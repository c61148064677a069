package upkeep_test

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"mstore/internal/testkit/modeltest"
	"mstore/internal/upkeep"
	"mstore/store"
)

func TestRollingPruneWritesLittle(t *testing.T) {
	t.Parallel()
	const trifle = 32 << 10
	_, dirs := steps(t, 55, 256)
	s := newSite(t)
	model, rewrites := s.add(step(0), dirs[0]), 0
	var last *upkeep.Collected
	for i := 1; i < len(dirs); i++ {
		s.add(step(i), dirs[i])
		s.prune(store.PruneOptions{KeepLast: 3})
		last = s.gc(upkeep.GCOptions{})
		if last.WrittenBytes > model/2 {
			rewrites++
		}
		if last.WrittenBytes > 8*last.FreedBytes+trifle {
			t.Errorf("step %d: gc wrote %d bytes to free %d", i, last.WrittenBytes, last.FreedBytes)
		}
		if last.DeferredBytes > last.StoredBytes/8 {
			t.Errorf("step %d: gc put off %d bytes of %d", i, last.DeferredBytes, last.StoredBytes)
		}
	}
	if rewrites != 1 {
		t.Errorf("gc wrote the model %d times, want once", rewrites)
	}
	all := s.gc(upkeep.GCOptions{Thorough: true})
	if promised := last.DeferredBytes; promised == 0 || all.FreedBytes < promised*9/10 || all.FreedBytes > promised*11/10 || all.DeferredBytes != 0 {
		t.Errorf("gc had put off %d bytes, and a thorough run did %+v", promised, all)
	}
	if ratio := s.overFresh(); ratio > 1.01 {
		t.Errorf("after a thorough run the store takes %.3f of what a fresh one does", ratio)
	}
	s.check()
}

// holds reports whether any file of the store has some bytes.
func (s *site) holds(data []byte) (found bool) {
	must(0, filepath.WalkDir(s.dir, func(path string, d fs.DirEntry, err error) error {
		found = found || err == nil && !d.IsDir() && bytes.Contains(must(os.ReadFile(path)), data)
		return err
	}))
	return found
}

func TestPurgeLeavesNothingRemoved(t *testing.T) {
	t.Parallel()
	base := modeltest.New(1, 1, 64).Rounded()
	for name, c := range map[string]struct {
		users  []modeltest.Model
		deeper bool // a version rests on the first user, which is removed too
	}{
		"fine-tunes":               {users: []modeltest.Model{base.Tune(1, 2e-4), base.Tune(2, 2e-4), base.Tune(3, 2e-4), base.Tune(4, 2e-4), base.Tune(5, 2e-4), base.Tune(6, 2e-4), base.Tune(7, 2e-4), base.Tune(8, 2e-4)}},
		"derived copies":           {users: []modeltest.Model{base.Transposed(), base.Flat()}},
		"a step of a derived copy": {users: []modeltest.Model{base.Transposed(), base.Transposed().Tune(1, 1e-6), base.Tune(2, 1e-6)}, deeper: true},
	} {
		t.Run(name, func(t *testing.T) {
			s, dir, secret := newSite(t), base.Dir(t), "a name that must not stay"
			must(0, os.WriteFile(filepath.Join(dir, secret), []byte("x"), 0o666))
			s.add("m:base", dir)
			for i, m := range c.users {
				s.add(fmt.Sprint("m:", i), m.Dir(t))
			}
			s.remove("m:base")
			if c.deeper {
				s.remove("m:0")
			}
			if s.usage().RetainedBaseBytes == 0 || !s.holds([]byte(secret)) {
				t.Fatal("nothing rests on the base")
			}
			done := s.gc(upkeep.GCOptions{Purge: true})
			if u := s.usage(); u.RetainedBaseBytes != 0 || u.GarbageBytes != 0 || len(done.Notes) > 0 {
				t.Errorf("%d bytes are retained and %d are garbage after %+v", u.RetainedBaseBytes, u.GarbageBytes, done)
			}
			if s.holds([]byte(secret)) {
				t.Error("the store still has the removed version's tree")
			}
			s.check()
		})
	}
}

// TestBaseOfManyStays also has a series on that base, which gc must thin all the same.
func TestBaseOfManyStays(t *testing.T) {
	t.Parallel()
	models, dirs := steps(t, 12, 32)
	s := newSite(t)
	for i, dir := range dirs {
		s.add(step(i), dir)
		for n := 0; i == 0 && n < 14; n++ {
			s.add(fmt.Sprintf("tune%d:a", n), models[0].Tune(uint64(n), 2e-4).Dir(t))
		}
	}
	s.prune(store.PruneOptions{KeepLast: 1})
	before := s.usage()
	done := s.gc(upkeep.GCOptions{Thorough: true})
	if u := s.usage(); u.RetainedBaseBytes == 0 || u.RetainedBaseBytes >= before.RetainedBaseBytes || done.RecodedChunks != 1 {
		t.Errorf("gc did %+v, and of %d retained bytes %d are left", done, before.RetainedBaseBytes, u.RetainedBaseBytes)
	}
	s.check()
}
