package store_test

import (
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"mstore/internal/testkit/modeltest"
	"mstore/store"
)

// largeModel is too large for the store to try its newest versions blindly, so only content can name it.
func largeModel(seed uint64) modeltest.Model { return modeltest.New(seed, 12, 1200).Rounded() }

// addModel is add, with its result.
func (s *testStore) addModel(name string, m modeltest.Model) *store.Added {
	s.t.Helper()
	s.models[name] = m.Dir(s.t)
	added, err := s.Add(s.t.Context(), s.models[name], name, store.AddOptions{})
	s.check(err)
	return added
}

func (s *testStore) remove(name string) {
	_, err := s.Remove(s.t.Context(), []string{name}, store.RemoveOptions{All: true})
	s.check(errors.Join(err, s.gc()))
	delete(s.models, name)
}

func TestAddFindsTheSourceByContent(t *testing.T) {
	base := largeModel(1)
	s := newTestStore(t, base.Tune(1, 4e-4), base, modeltest.New(2, 1, 8), modeltest.New(3, 1, 8), modeltest.New(4, 1, 8))
	for name, m := range map[string]modeltest.Model{"transposed": base.Transposed().Renamed("other."), "flat": base.Flat()} {
		if added := s.addModel(name, m); added.StoredBytes*200 > added.LogicalBytes {
			t.Errorf("%s takes %d of %d bytes", name, added.StoredBytes, added.LogicalBytes)
		}
		u, err := s.Usage(t.Context(), name)
		s.check(err)
		if bases := u.Models[0].BasedOn; len(bases) == 0 || bases[0].Ref != "m1" {
			t.Errorf("du says that %s is based on %+v", name, bases)
		}
	}
	s.remove("m0")
	s.remove("m1")
	s.wantWhole()
	s.repair()
}

func TestASeriesOnADerivedCopyStaysSmall(t *testing.T) {
	step := modeltest.New(1, 2, 64)
	s := newTestStore(t, step)
	step = step.Transposed()
	first := s.addModel("run", step)
	for i := range 40 {
		step = step.Tune(uint64(i), 2e-7)
		if added := s.addModel("run", step); added.StoredBytes > first.LogicalBytes/10 {
			t.Fatalf("step %d takes %d of %d bytes", i, added.StoredBytes, added.LogicalBytes)
		}
	}
	s.wantWhole()
}

func TestFormat1SaysWhatAnUpgradeWouldSave(t *testing.T) {
	base, s := modeltest.New(1, 4, 256).Rounded(), newTestStore(t)
	s.setFormat(1)
	s.addModel("source", base)
	alone := s.size()
	added := s.addModel("copy", base.Transposed())
	if !slices.ContainsFunc(added.Notes, func(note string) bool { return strings.Contains(note, "about 6") && strings.Contains(note, "upgrade") }) || added.StoredBytes < alone/2 {
		t.Errorf("%+v", added)
	}
	if o := s.optimize(); o.DerivedTensors > 0 {
		t.Errorf("before the upgrade: %+v", o)
	}
	_, err := s.Upgrade(t.Context())
	s.check(err)
	if o := s.optimize(); o.DerivedTensors != 4 || s.size() > alone+alone/50 {
		t.Errorf("%+v leaves %d bytes beside %d", o, s.size(), alone)
	}
}

func TestGCLetsARemovedSourceGoWhereThatPays(t *testing.T) {
	base := modeltest.New(1, 4, 256)
	s := newTestStore(t)
	s.models["source"] = t.TempDir()
	s.check(base.Save(s.models["source"], "F32"))
	_, err := s.Add(t.Context(), s.models["source"], "source", store.AddOptions{})
	s.check(err)
	if added := s.addModel("copy", base.Transposed()); added.StoredBytes*50 > added.LogicalBytes {
		t.Fatalf("%+v", added)
	}
	s.remove("source")
	if fresh := newTestStore(t, base.Transposed()); s.size() > fresh.size()*102/100 {
		t.Errorf("%d bytes are left, and a fresh store takes %d", s.size(), fresh.size())
	}
	s.wantWhole()
}

func TestRepairOfASourceHealsItsCopies(t *testing.T) {
	base := modeltest.New(1, 4, 256)
	s := newTestStore(t, base, base.Transposed())
	s.check(os.Remove(s.largest("packs")))
	s.reopen()
	v, err := s.Version(t.Context(), "m1")
	if err == nil {
		err = v.WriteFile(io.Discard, "model.safetensors")
	}
	if !errors.Is(err, store.ErrCorrupt) {
		t.Fatalf("without its source, the copy gives %v", err)
	}
	files, err := store.Hash(t.Context(), s.models["m0"], store.ReadOptions{})
	s.check(err)
	r, err := s.Repair(t.Context(), store.RepairOptions{From: files})
	s.check(err)
	if !r.OK {
		t.Errorf("%+v", r)
	}
	s.wantWhole()
}

func TestAddFindsTheSourceOfPartitionsThatBeginAnywhere(t *testing.T) {
	base := largeModel(1)
	s := newTestStore(t, base, largeModel(2), modeltest.New(3, 1, 8), modeltest.New(4, 1, 8), modeltest.New(5, 1, 8))
	flat := base.Flat()
	flat[0].Values = slices.Concat(flat[0].Values[1001:], flat[0].Values[:1001])
	if added := s.addModel("flat", flat); added.StoredBytes*200 > added.LogicalBytes {
		t.Errorf("it takes %d of %d bytes", added.StoredBytes, added.LogicalBytes)
	}
}
