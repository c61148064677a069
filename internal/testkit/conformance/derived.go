package conformance

import (
	"path/filepath"

	"mstore/internal/testkit/modeltest"
	"mstore/store"
	"mstore/sync"
)

// This file has the tests of derived copies.

// derivedShare is the most of its size that a derived copy may cost, given its source.
const derivedShare = 0.01

// derivedFiles returns a copy of baseModel for each predictor, by name.
func (r *rig) derivedFiles() map[string]string {
	return map[string]string{
		"transposed": baseModel().Transposed().Dir(r),
		"flat":       baseModel().Flat().Dir(r),
		"int8":       baseModel().QuantisedDir(r, modeltest.Int8),
		"q8":         baseModel().QuantisedDir(r, modeltest.Q8),
	}
}

func (r *rig) sizeOf(s *store.Store) int64 {
	r.Helper()
	return must(s.Usage(r.Context(), ""))(r).StoredBytes
}

// wantDerived checks that a transfer moves v at a derived copy's cost, and that the receiver stores it so.
func (r *rig) wantDerived(what string, receiver *store.Store, ref string, v saved, transfer func() *sync.Report) {
	r.Helper()
	before := r.sizeOf(receiver)
	r.wantCost(what, transfer(), derivedShare)
	if grown := r.sizeOf(receiver) - before; float64(grown) > derivedShare*float64(v.LogicalBytes) {
		r.Errorf("%s takes %d bytes at the receiver, of %d", what, grown, v.LogicalBytes)
	}
	r.wantHeld(receiver, ref, v)
}

func (r *rig) derived() {
	here, there, ctx, dry := r.newStore(), r.newStore(), r.Context(), sync.Options{DryRun: true}
	source := r.add(here, baseModel(), "source")
	r.push(source)
	r.pull(there, "source")
	for ref, files := range r.derivedFiles() {
		v := r.addFiles(here, files, ref)
		guess := must(r.remote().Push(ctx, v.Version, sync.PushOptions{Options: dry}))(r)
		r.wantCost("the estimate of pushing "+ref, guess, derivedShare)
		r.wantDerived("the push of "+ref, r.open(r.Store), ref, v, func() *sync.Report { return r.push(v) })
		r.wantCost("the estimate of pulling "+ref, must(r.remote().Pull(ctx, there, ref, dry))(r), derivedShare)
		r.wantDerived("the pull of "+ref, there, ref, v, func() *sync.Report { return r.pull(there, ref) })

		dir := filepath.Join(r.TempDir(), "out")
		seeded := must(r.remote().PullInto(ctx, ref, dir, sync.FolderOptions{Seeds: []string{source.dir}}))(r)
		r.wantCost("the seeded pull of "+ref, seeded, derivedShare)
		modeltest.WantSame(r, dir, files)
	}
}

// derivedFromFiles pushes files, for which no store has found recipes.
func (r *rig) derivedFromFiles() {
	ctx := r.Context()
	hash := func(dir string) saved { return saved{dir, must(store.Hash(ctx, dir, store.ReadOptions{}))(r)} }
	source := hash(baseModel().Dir(r))
	must(r.remote().Push(ctx, source.Version, sync.PushOptions{As: "source"}))(r)
	for ref, files := range r.derivedFiles() {
		v := hash(files)
		r.wantDerived("the push of "+ref, r.open(r.Store), ref, v, func() *sync.Report {
			return must(r.remote().Push(ctx, v.Version, sync.PushOptions{As: ref, Base: source.Version}))(r)
		})
	}
}

// derivedWithoutSource checks that a source does not travel for the sake of a recipe.
func (r *rig) derivedWithoutSource() {
	here, there := r.newStore(), r.newStore()
	source := r.add(here, baseModel(), "source")
	v := r.addFiles(here, baseModel().QuantisedDir(r, modeltest.Q8), "q8")
	r.push(r.add(here, small(1), "stranger"))
	r.wantCost("the push", r.push(v), 1.01)
	r.wantHeld(r.open(r.Store), "q8", v)

	r.push(source)
	v = r.addFiles(here, baseModel().QuantisedDir(r, modeltest.Int8), "int8")
	r.push(v)
	share := 1.01
	if r.Direct { // the client has to read the source, to decode the copy
		share = 1.4
	}
	dir := filepath.Join(r.TempDir(), "out")
	r.wantCost("the pull into a folder", r.pullInto(dir, "int8"), share)
	modeltest.WantSame(r, dir, v.dir)
	r.wantCost("the pull", r.pull(there, "int8"), share)
	r.wantHeld(there, "int8", v)
	if size := r.sizeOf(there); size > v.LogicalBytes {
		r.Errorf("a copy of %d bytes takes %d without its source", v.LogicalBytes, size)
	}
}
