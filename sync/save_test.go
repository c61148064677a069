package sync

import (
	"slices"
	"testing"

	"mstore/internal/testkit/modeltest"
	"mstore/store"
)

func TestSaveLeavesItsArgumentsAlone(t *testing.T) {
	s := newStore(t)
	var series []*store.Version
	for i, ref := range []string{"m:a", "m:b", "m:c"} {
		series = append(series, add(t, s, modeltest.New(uint64(i), 1, 4).Dir(t), ref))
	}
	before := slices.Clone(series)
	if _, err := Save(t.Context(), t.TempDir(), series[2:], SaveOptions{Since: series[:1]}); err != nil {
		t.Fatal(err)
	}
	if !slices.Equal(series, before) {
		t.Error("Save wrote past the end of Since")
	}
}
