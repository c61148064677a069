package store_test

import (
	"testing"

	"mstore/internal/testkit/modeltest"
	"mstore/store"
)

func TestOriginalIsABetterBaseThanItsWidenedCopy(t *testing.T) {
	s, err := store.Open(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	m := modeltest.New(1, 2, 64).Rounded()
	for _, v := range []struct {
		modeltest.Model
		name, dtype string
	}{{m, "original", "BF16"}, {m, "widened", "F32"}, {m.Tune(1, 2e-6), "tuned", "BF16"}} {
		dir := t.TempDir()
		if err := v.Save(dir, v.dtype); err != nil {
			t.Fatal(err)
		}
		if _, err := s.Add(t.Context(), dir, v.name, store.AddOptions{}); err != nil {
			t.Fatal(err)
		}
	}
	u, err := s.Usage(t.Context(), "tuned")
	if err != nil {
		t.Fatal(err)
	}
	if bases := u.Models[0].BasedOn; len(bases) != 1 || bases[0].Ref != "original" {
		t.Errorf("it is based on %v", bases)
	}
}
