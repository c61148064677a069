package array

import (
	"slices"
	"strings"
	"testing"
)

func TestSizeRefusesWhatOverflows(t *testing.T) {
	for _, c := range []struct {
		dtype string
		shape []uint64
		want  int64
	}{
		{"F32_BE", []uint64{2, 3}, 24}, {"C128", nil, 16}, {"I4", []uint64{3}, 2}, {"U8", []uint64{0, 1 << 63}, 0},
		{"U8", []uint64{1 << 60}, -1}, {"U8", []uint64{1 << 32, 1 << 32}, -1}, {"", nil, -1}, {"U8", make([]uint64, MaxRank+1), -1},
	} {
		if got, ok := Size(c.dtype, c.shape); ok != (c.want >= 0) || ok && got != c.want {
			t.Errorf("%s %v: got %d and %v", c.dtype, c.shape, got, ok)
		}
	}
}

func TestNamesNeverRepeat(t *testing.T) {
	var names Names
	var got []string
	for _, name := range []string{"w", "w~2", "w", "w", "w~3", "", ""} {
		got = append(got, names.Take(name))
	}
	if want := []string{"w", "w~2", "w~3", "w~4", "w~3~2", "tensor", "tensor~2"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestListIsBounded(t *testing.T) {
	list := List{bytes: maxListBytes - MaxName}
	tensor := Tensor{Name: strings.Repeat("x", MaxName)}
	if first, second := list.Add(tensor), list.Add(tensor); first != nil || second == nil {
		t.Errorf("got %v at the limit, and %v past it", first, second)
	}
}
