package bench

import (
	"fmt"
	"path/filepath"
	"runtime"
	"testing"

	"mstore/internal/chunk/sketch"
	"mstore/internal/repo"
	"mstore/internal/source"
	"mstore/internal/testkit/modeltest"
	"mstore/store"
)

// BenchmarkChoosingBases adds a fine-tune to a store with 500 of its siblings. It
// reports the processor time of choosing bases against that of the whole add.
func BenchmarkChoosingBases(b *testing.B) {
	ctx, s := b.Context(), newStore(b)
	base := modeltest.New(1, 6, 1024)
	dir := filepath.Join(b.TempDir(), "files")
	for i := range 501 {
		must(0, base.Tune(uint64(i), 1e-4).Save(dir, "BF16"))
		if i < 500 {
			must(s.Add(ctx, dir, fmt.Sprint("m", i), store.AddOptions{}))
		}
	}
	v := must(store.Hash(ctx, dir, store.ReadOptions{}))
	view := repo.Of(s).View(ctx)
	choosing := seconds(func() {
		for _, t := range must(v.Tree()).Sets[0].Tensors {
			sketched := must(repo.Unwrap(v).Source.Sketch(t.ID))
			must(source.Find(view, nil, source.Want("model", t.Name, sketch.LabelOf(t.Name, t.DType, t.Shape), sketched)))
		}
	})
	adding := seconds(func() { must(s.Add(ctx, dir, "new", store.AddOptions{})) })
	b.ReportMetric(100*choosing/float64(runtime.GOMAXPROCS(0))/adding, "%of-add")
}
