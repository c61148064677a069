package conformance

import (
	"errors"
	"path/filepath"
	"time"

	"mstore/internal/testkit/modeltest"
	"mstore/store"
	"mstore/sync"
)

// This file has the tests of links that are slow, faulty or down.

// stallTime is just above the interval at which a busy server shows signs of life.
const stallTime = 2 * time.Second

// rateLimit takes longer than a stall, and must not be taken for one.
func (r *rig) rateLimit() {
	v := r.add(r.newStore(), modeltest.New(1, 0, 512), "m")
	r.Options.BWLimit, r.Options.Timeout = 300_000, stallTime
	began := time.Now()
	moved := r.push(v).IncrementalSyncBytes
	rate := float64(moved) / time.Since(began).Seconds()
	if rate > 1.1*float64(r.Options.BWLimit) || moved > v.LogicalBytes {
		r.Errorf("%d bytes moved at %.0f a second", moved, rate)
	}
}

// eachWay runs a push of a lone model, a pull of it into a store, and one into a folder.
func (r *rig) eachWay(run func(what string, transfer func() *sync.Report)) {
	v, there, dir := r.add(r.newStore(), baseModel(), "m"), r.newStore(), filepath.Join(r.TempDir(), "out")
	run("a push", func() *sync.Report { return r.push(v) })
	run("a pull", func() *sync.Report { return r.pull(there, "m") })
	run("a pull into a folder", func() *sync.Report { return r.pullInto(dir, "m") })
	r.wantHeld(there, "m", v)
	modeltest.WantSame(r, dir, v.dir)
}

func (r *rig) count() {
	r.eachWay(func(what string, transfer func() *sync.Report) {
		before := r.Link.Bytes()
		reported := transfer().IncrementalSyncBytes
		r.wantClose("what "+what+" reports", reported, r.Link.Bytes()-before, 0.02, r.Overhead)
	})
}

// outlast strikes each transfer at the given shares of its way.
func (r *rig) outlast(f Fault, shares ...float64) {
	const size, chunkSize = 4_700_000, 800_000 // of baseModel on the wire
	if f == Stall {
		r.Options.Timeout = stallTime
	}
	r.eachWay(func(what string, transfer func() *sync.Report) {
		for _, share := range shares {
			r.Link.Inject(int64(share*size), f)
		}
		moved := transfer().IncrementalSyncBytes
		if r.Link.Pending() > 0 {
			r.Fatalf("%s ended before its last fault", what)
		}
		// Under ssh a flipped bit ends the connection, and S3 is asked again for all of a request.
		if f == Flip && r.Overhead == 0 && !r.Direct && moved > size+int64(len(shares))*chunkSize {
			r.Errorf("%s moved %d bytes, so a fault cost more than its chunk", what, moved)
		}
	})
}

func (r *rig) unreachable() {
	v := r.add(r.newStore(), small(1), "m")
	r.Link.Refuse()
	if _, err := r.remote().Push(r.Context(), v.Version, sync.PushOptions{}); !errors.Is(err, store.ErrUnreachable) {
		r.Errorf("a push to nobody gives %v", err)
	}
}
