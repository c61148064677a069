package conformance

import (
	"encoding/json"
	"path/filepath"
	"testing"

	"mstore/internal/testkit/modeltest"
	"mstore/store"
	"mstore/sync"
)

// folder returns a new store, and the same as a remote.
func (r *rig) folder() (*store.Store, *sync.Remote) {
	dir := filepath.Join(r.TempDir(), "store")
	remote := must(sync.Open(dir, sync.RemoteOptions{}))(r)
	r.Cleanup(func() { _ = remote.Close() })
	return r.open(dir), remote
}

// WantSameListing checks that two stores say the same about every model and version.
func WantSameListing(t *testing.T, got, want *store.Store) {
	t.Helper()
	r := &rig{T: t}
	if got, want := r.listing(got), r.listing(want); got != want {
		t.Errorf("the store lists\n%.3000s\nwant\n%.3000s", got, want)
	}
}

func (r *rig) listing(s *store.Store) string {
	models := must(s.Models(r.Context()))(r)
	all := []any{models}
	for _, m := range models {
		all = append(all, must(s.Versions(r.Context(), m.Name))(r))
	}
	return string(must(json.Marshal(all))(r))
}

// mirror backs a store up to the remote, and restores it from there.
func (r *rig) mirror() {
	ctx := r.Context()
	here, source := r.folder()
	// By their names, the relatives would come before their base.
	versions := map[string]saved{}
	versions["z:base"] = r.add(here, baseModel(), "z:base")
	versions["tuned:v1"] = r.add(here, baseModel().Tune(1, 2e-4), "tuned:v1")
	versions["q8:v1"] = r.addFiles(here, baseModel().QuantisedDir(r, modeltest.Q8), "q8:v1")
	versions["turned:v1"] = r.add(here, baseModel().Transposed(), "turned:v1")
	must(here.Protect(ctx, "z:base"))(r)
	must(here.Label(ctx, "tuned:v1", store.LabelOptions{Set: map[string]string{"loss": "0.5"}}))(r)

	restored, target := r.folder()
	for _, way := range [][2]*sync.Remote{{source, r.remote()}, {r.remote(), target}} {
		done := must(way[0].MirrorTo(ctx, way[1], sync.MirrorOptions{}))(r)
		if sent := done.DeltaSentBytes + done.NewSentBytes; len(done.Versions) != 4 || float64(sent) > 1.02*float64(r.sizeOf(here)) {
			r.Errorf("%d versions took %d bytes to send, and %d to store", len(done.Versions), sent, r.sizeOf(here))
		}
		if again := must(way[0].MirrorTo(ctx, way[1], sync.MirrorOptions{}))(r); len(again.Changed) > 0 {
			r.Errorf("a second run has changed %v", again.Changed)
		}
	}
	for _, copied := range []*store.Store{r.open(r.Store), restored} {
		WantSameListing(r.T, copied, here)
		if float64(r.sizeOf(copied)) > 1.05*float64(r.sizeOf(here)) {
			r.Errorf("the mirror takes %d bytes, and its source %d", r.sizeOf(copied), r.sizeOf(here))
		}
	}
	for ref, v := range versions {
		r.wantHeld(restored, ref, v)
	}
}

// mirrorCut breaks the link while the remote is the mirror, and then while it is the source.
func (r *rig) mirrorCut() {
	here, source := r.folder()
	r.add(here, baseModel(), "m:v1")
	last := r.add(here, baseModel().Tune(1, 2e-4), "m:v2")
	restored, target := r.folder()
	for _, way := range [][2]*sync.Remote{{source, r.remote()}, {r.remote(), target}} {
		for _, share := range []float64{0.3, 0.9} {
			r.Link.Inject(int64(share*float64(r.sizeOf(here))), Cut)
		}
		must(way[0].MirrorTo(r.Context(), way[1], sync.MirrorOptions{}))(r)
		if r.Link.Pending() > 0 {
			r.Error("the link was not cut")
		}
	}
	WantSameListing(r.T, restored, here)
	r.wantHeld(restored, "m:v2", last)
}
