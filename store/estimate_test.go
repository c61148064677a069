package store_test

import (
	"errors"
	"io/fs"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"mstore/internal/testkit/modeltest"
	"mstore/store"
)

// A familyMember is a folder, and the index of the one that it is based on.
type familyMember struct {
	name, dir string
	basedOn   int
}

// estimatedFamily has more chunks of each sort than a first sample takes.
func estimatedFamily(t *testing.T) []familyMember {
	base := modeltest.New(1, 70, 64).Rounded()
	tuned := base.Tune(1, 2e-4)
	noise := make([]byte, 12<<20) // more than is cut in full
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	withNoise := func() string {
		dir := t.TempDir()
		check(os.WriteFile(filepath.Join(dir, "noise"), noise, 0o666))
		return dir
	}
	twice := modeltest.New(2, 70, 64).Dir(t)
	check(modeltest.New(2, 70, 64).Save(filepath.Join(twice, "copy"), "BF16"))
	return []familyMember{
		{"base", base.Dir(t), -1},
		{"transposed", base.Transposed().Dir(t), 0},
		{"int8", base.QuantisedDir(t, modeltest.Int8), 0},
		{"q8", base.QuantisedDir(t, modeltest.Q8), 0},
		{"renamed", base.Renamed("net.").Dir(t), 0},
		{"tuned", tuned.Dir(t), 0},
		{"step", tuned.Tune(2, 2e-6).Dir(t), 5},
		{"stranger-twice", twice, -1},
		{"noise", withNoise(), -1},
		{"same-noise", withNoise(), 8},
	}
}

func wantNear(t *testing.T, what string, got, want, slack int64) {
	t.Helper()
	if math.Abs(float64(got-want)) > max(0.1*float64(want), float64(slack)) {
		t.Errorf("%s: the estimate is %d bytes, and adding took %d", what, got, want)
	}
}

func openNewStore(t *testing.T) (*store.Store, string) {
	dir := filepath.Join(t.TempDir(), "store")
	s, err := store.Open(t.Context(), dir)
	check(err)
	t.Cleanup(func() { s.Close() })
	return s, dir
}

func TestEstimatesAreNearRealAdds(t *testing.T) {
	family := estimatedFamily(t)
	var paths []string
	for _, m := range family {
		paths = append(paths, m.dir)
	}
	together, err := store.EstimateTogether(t.Context(), paths, store.ReadOptions{})
	check(err)
	s, _ := openNewStore(t)
	for i, m := range family {
		one, err := s.EstimateAdd(t.Context(), m.dir, m.name, store.AddOptions{})
		check(err)
		added, err := s.Add(t.Context(), m.dir, m.name, store.AddOptions{})
		check(err)
		// How many tensors an add stores before it has found their source depends on its goroutines.
		slack := added.LogicalBytes / 1000
		if m.name == "transposed" || m.name == "int8" {
			slack = 128 << 10
		}
		wantNear(t, m.name+" alone", one.StoredBytes, added.StoredBytes, slack)
		wantNear(t, m.name+" among others", together[i].StoredBytes, added.StoredBytes, slack)
		basedOn := ""
		if m.basedOn >= 0 {
			basedOn = paths[m.basedOn]
		}
		if together[i].BasedOn != basedOn || one.LogicalBytes != added.LogicalBytes {
			t.Errorf("%s has %d bytes and is based on %q, not %d and %q", m.name, one.LogicalBytes, together[i].BasedOn, added.LogicalBytes, basedOn)
		}
		again, err := s.EstimateAdd(t.Context(), m.dir, m.name, store.AddOptions{})
		check(err)
		wantNear(t, m.name+" again", again.StoredBytes, 0, added.LogicalBytes/1000)
	}
}

func TestEstimatesKnowSkipDeltas(t *testing.T) {
	var paths []string
	for i, m := 0, modeltest.New(1, 10, 64); i < 16; i++ {
		m = m.Tune(uint64(i), 2e-5)
		paths = append(paths, m.Dir(t))
	}
	together, err := store.EstimateTogether(t.Context(), paths, store.ReadOptions{})
	check(err)
	s, _ := openNewStore(t)
	var stored []int64
	for i, path := range paths {
		one, err := s.EstimateAdd(t.Context(), path, "run", store.AddOptions{})
		check(err)
		added, err := s.Add(t.Context(), path, "run", store.AddOptions{})
		check(err)
		wantNear(t, path+" alone", one.StoredBytes, added.StoredBytes, 0)
		wantNear(t, path+" among others", together[i].StoredBytes, added.StoredBytes, 0)
		stored = append(stored, added.StoredBytes)
	}
	if stored[7] < stored[1]*5/4 {
		t.Errorf("the series has no skip delta: %v", stored)
	}
}

func TestEstimateAddChangesNothing(t *testing.T) {
	s, dir := openNewStore(t)
	base := modeltest.New(1, 2, 64)
	_, err := s.EstimateAdd(t.Context(), base.Dir(t), "m", store.AddOptions{})
	check(err)
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("the store was created: %v", err)
	}
	_, err = s.Add(t.Context(), base.Dir(t), "m", store.AddOptions{})
	check(err)
	before, err := modeltest.Sums(dir)
	check(err)
	_, err = s.EstimateAdd(t.Context(), base.Tune(1, 2e-4).Dir(t), "m:tuned", store.AddOptions{Base: "m"})
	check(err)
	if after, err := modeltest.Sums(dir); err != nil || !maps.Equal(before, after) {
		t.Errorf("the store's files have changed: %v", err)
	}
}
