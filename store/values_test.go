package store_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"mstore/internal/testkit/modeltest"
	"mstore/store"
)

func hashedAs(t *testing.T, ctx context.Context, m modeltest.Model, dtype string) (*store.Version, string) {
	t.Helper()
	dir := t.TempDir()
	if err := m.Save(dir, dtype); err != nil {
		t.Fatal(err)
	}
	v, err := store.Hash(ctx, dir, store.ReadOptions{})
	if err != nil {
		t.Fatal(err)
	}
	return v, dir
}

func valueDiffOf(t *testing.T, a, b modeltest.Model) *store.ValueDiff {
	t.Helper()
	from, _ := hashedAs(t, t.Context(), a, "BF16")
	to, _ := hashedAs(t, t.Context(), b, "F32")
	d, err := store.DiffValues(from, to, store.ValueOptions{})
	if err != nil {
		t.Fatal(err)
	}
	return d
}

func TestDiffValuesAcrossChunksDTypesAndNames(t *testing.T) {
	a := modeltest.New(1, 1, 600).Rounded()
	b := a.Tune(2, 1e-3, "embed.weight").Renamed("module.")
	b[0].Shape, b[0].Values = []int{2100, 512}, append(b[0].Values, make([]float32, 900*512)...) // a third chunk
	var want store.ValueStats
	for i, x := range a[0].Values {
		change := math.Abs(float64(b[0].Values[i]) - float64(x))
		want.MaxChange, want.DeltaNorm, want.BaseNorm = max(want.MaxChange, change), want.DeltaNorm+change*change, want.BaseNorm+float64(x)*float64(x)
	}
	d := valueDiffOf(t, a, b)
	got := d.Tensors[0].Stats
	if got.Compared != 1200*512 || got.MaxChange != want.MaxChange || math.Abs(got.RelativeNorm()-math.Sqrt(want.DeltaNorm/want.BaseNorm)) > 1e-12 {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if note := d.Tensors[0].Note(); note != "was embed.weight; BF16 → F32; [1200 512] → [2100 512]" {
		t.Errorf("the note is %q", note)
	}
	// The other tensors were only widened, and must not dilute the norm.
	if total := d.Total; total.Changed != 3 || total.Stats.Changed != got.Changed || total.Stats.RelativeNorm() != got.RelativeNorm() {
		t.Errorf("the total is %+v", total)
	}
}

func TestDiffValuesSaysWhatNoNumberCan(t *testing.T) {
	tensor := func(name string, shape []int, values ...float32) modeltest.Tensor {
		return modeltest.Tensor{Name: name, Shape: shape, Values: values}
	}
	d := valueDiffOf(t,
		modeltest.Model{tensor("zero", []int{2}, 0, 0), tensor("turned", []int{2, 3}, 1, 2, 3, 4, 5, 6), tensor("nan", []int{2}, 1, 2), tensor("empty", []int{0})},
		modeltest.Model{tensor("zero", []int{2}, 0, 1), tensor("turned", []int{3, 2}, 1, 4, 2, 5, 3, 6), tensor("nan", []int{2}, float32(math.NaN()), 2), tensor("empty", []int{0})})
	var order []string
	for _, tensor := range d.Ranked() {
		order = append(order, tensor.Name)
	}
	if !slices.Equal(order, []string{"nan", "zero", "turned", "empty"}) {
		t.Errorf("ranked as %q", order)
	}
	data, err := json.Marshal(d)
	for _, want := range []string{`"relative_norm":null`, `"non_finite":1`, `"skipped":"the shapes do not line up"`, `"skipped_tensor_count":1`} {
		if !strings.Contains(string(data), want) {
			t.Errorf("no %s in %s (%v)", want, data, err)
		}
	}
}

func TestDiffValuesReadsOnlyWhatDiffers(t *testing.T) {
	m := modeltest.New(1, 3, 64)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	a, _ := hashedAs(t, ctx, m, "BF16")
	b, dir := hashedAs(t, ctx, m.Tune(2, 1e-3, "layers.1.mlp.weight"), "BF16")
	var read int64
	d, err := store.DiffValues(a, b, store.ValueOptions{Progress: func(_ string, done, _ int64) { read = done }})
	if err != nil || read != 64*512*2 || d.Total.Changed != 1 || d.Total.Unchanged != 6 {
		t.Fatalf("read %d bytes: %v", read, err)
	}

	if err := os.Truncate(filepath.Join(dir, "model.safetensors"), 100); err != nil {
		t.Fatal(err)
	}
	if _, err := store.DiffValues(a, b, store.ValueOptions{}); err == nil || !strings.Contains(err.Error(), "layers.1.mlp.weight") {
		t.Errorf("a file that was cut short gives %v", err)
	}
	if d, err := store.DiffValues(a, b, store.ValueOptions{HashesOnly: true}); err != nil || d.Ranked()[0].ChangedBytes != read || d.Ranked()[0].Stats != nil {
		t.Errorf("hashes alone give %+v, %v", d, err)
	}
	cancel()
	if _, err := store.DiffValues(a, b, store.ValueOptions{}); !errors.Is(err, context.Canceled) {
		t.Errorf("after cancelling: %v", err)
	}
}

func ExampleDiffValues() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	open := func(name, dtype string, values ...float32) *store.Version {
		path := filepath.Join(dir, name)
		if err := (modeltest.Model{{Name: "head.bias", Shape: []int{4}, Values: values}}).Save(path, dtype); err != nil {
			log.Fatal(err)
		}
		v, err := store.Hash(context.Background(), path, store.ReadOptions{})
		if err != nil {
			log.Fatal(err)
		}
		return v
	}

	d, err := store.DiffValues(open("a", "BF16", 1, 1, 1, 1), open("b", "F32", 1, 1, 1, 1.5), store.ValueOptions{})
	if err != nil {
		log.Fatal(err)
	}
	for _, t := range d.Ranked() {
		fmt.Println(t.Name, t.Stats.ChangedShare(), t.Stats.MaxChange, t.Stats.RelativeNorm(), t.Note())
	}
	// Output: head.bias 0.25 0.5 0.25 BF16 → F32
}
