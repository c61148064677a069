package conformance

import (
	"mstore/store"
	"mstore/sync"
)

// receiversBase pushes plain files whose base only the remote has.
func (r *rig) receiversBase() {
	r.push(r.add(r.newStore(), baseModel(), "m:base"))
	before := r.sizeOf(r.open(r.Store))
	dir := baseModel().Tune(1, 2e-7).Dir(r)
	files := must(store.Hash(r.Context(), dir, store.ReadOptions{}))(r)
	report := must(r.remote().Push(r.Context(), files, sync.PushOptions{As: "step"}))(r)
	if report.SuggestedBase != "m:base" || report.DeltaBytes > 0 {
		r.Errorf("the report is %+v", report)
	}
	far := r.open(r.Store)
	r.wantHeld(far, "step", saved{dir, files})
	grown := r.sizeOf(far) - before
	if keptAsDeltas := grown < before/20; keptAsDeltas == r.Direct {
		r.Errorf("the store of %d bytes grew by %d", before, grown)
	}
}
