// Package conformance is the one suite of tests that every kind of remote must pass.
package conformance

import (
	"path/filepath"
	gosync "sync"
	"testing"

	"mstore/internal/testkit/modeltest"
	"mstore/merkle"
	"mstore/store"
	"mstore/sync"
)

// Far is a remote with a store that does not exist yet.
type Far struct {
	Location string
	Options  sync.RemoteOptions
	Store    string // where the remote's store is, for opening it directly
	Link     *Proxy // that all traffic crosses; nil for a folder
	Overhead int64  // bytes for each connection that mstore cannot see, such as ssh's handshake
	Direct   bool   // no mstore runs there, so every question costs requests
}

// Run runs the suite. open makes a new Far for each test.
func Run(t *testing.T, open func(t *testing.T) Far) {
	for _, test := range []struct {
		name      string
		run       func(*rig)
		needsLink bool
	}{
		{"Relatives", (*rig).relatives, false},
		{"Steps", (*rig).steps, false},
		{"Derived", (*rig).derived, false},
		{"DerivedFromFiles", (*rig).derivedFromFiles, false},
		{"DerivedWithoutSource", (*rig).derivedWithoutSource, false},
		{"ReceiversBase", (*rig).receiversBase, false},
		{"Names", (*rig).names, false},
		{"Look", (*rig).look, false},
		{"Edit", (*rig).edit, false},
		{"Estimate", (*rig).estimate, false},
		{"RaceForTag", (*rig).raceForTag, false},
		{"Parts", (*rig).parts, false},
		{"Follow", (*rig).follow, false},
		{"Mirror", (*rig).mirror, false},
		{"MirrorCut", (*rig).mirrorCut, true},
		{"RateLimit", (*rig).rateLimit, false},
		{"Count", (*rig).count, true},
		{"Cut", func(r *rig) { r.outlast(Cut, 0.3, 0.6, 0.9) }, true},
		{"Flip", func(r *rig) { r.outlast(Flip, 0.3, 0.6, 0.9) }, true},
		{"Stall", func(r *rig) { r.outlast(Stall, 0.5) }, true},
		{"Unreachable", (*rig).unreachable, true},
	} {
		t.Run(test.name, func(t *testing.T) {
			if far := open(t); far.Link != nil || !test.needsLink {
				test.run(&rig{T: t, Far: far})
			} else {
				t.Skip("this remote has no link")
			}
		})
	}
}

// A rig is one test, and its shorthands. All of them fail the test at an error.
type rig struct {
	*testing.T
	Far
}

// baseModel has 7 MB as BF16, in 11 tensors.
var baseModel = gosync.OnceValue(func() modeltest.Model { return modeltest.New(1, 5, 1000) })

func must[T any](value T, err error) func(*rig) T {
	return func(r *rig) T {
		r.Helper()
		if err != nil {
			r.Fatal(err)
		}
		return value
	}
}

func (r *rig) remote() *sync.Remote {
	remote := must(sync.Open(r.Location, r.Options))(r)
	r.Cleanup(func() { _ = remote.Close() })
	return remote
}

func (r *rig) open(location string) *store.Store {
	s := must(store.Open(r.Context(), location))(r)
	r.Cleanup(func() { _ = s.Close() })
	return s
}

func (r *rig) newStore() *store.Store { return r.open(filepath.Join(r.TempDir(), "store")) }

// A saved model is its files, and the version that they are in some store.
type saved struct {
	dir string
	*store.Version
}

func (r *rig) add(s *store.Store, m modeltest.Model, ref string) saved {
	r.Helper()
	return r.addFiles(s, m.Dir(r), ref)
}

func (r *rig) addFiles(s *store.Store, dir, ref string) saved {
	r.Helper()
	must(s.Add(r.Context(), dir, ref, store.AddOptions{}))(r)
	return saved{dir, must(s.Version(r.Context(), ref))(r)}
}

func (r *rig) push(v saved) *sync.Report {
	r.Helper()
	return must(r.remote().Push(r.Context(), v.Version, sync.PushOptions{}))(r)
}

func (r *rig) pull(s *store.Store, ref string) *sync.Report {
	r.Helper()
	return must(r.remote().Pull(r.Context(), s, ref, sync.Options{}))(r)
}

func (r *rig) pullInto(dir, ref string) *sync.Report {
	r.Helper()
	return must(r.remote().PullInto(r.Context(), ref, dir, sync.FolderOptions{}))(r)
}

// wantHeld checks that ref restores from s as the files of want.
func (r *rig) wantHeld(s *store.Store, ref string, want saved) {
	r.Helper()
	dir := r.TempDir()
	must(must(s.Version(r.Context(), ref))(r).Checkout(dir, store.CheckoutOptions{}))(r)
	modeltest.WantSame(r, dir, want.dir)
}

// wantCost checks that a transfer moved at most a share of the version, beside what S3's requests and its shared index take.
func (r *rig) wantCost(what string, report *sync.Report, share float64) {
	r.Helper()
	limit := int64(share * float64(report.FullSyncBytes))
	if r.Direct {
		limit += 160 << 10
	}
	if report.IncrementalSyncBytes > limit || report.RoundTrips > 12 {
		r.Errorf("%s moved %d bytes in %d round trips; want at most %d in 12", what, report.IncrementalSyncBytes, report.RoundTrips, limit)
	}
}

func (r *rig) rootOf(ref string) merkle.ID {
	r.Helper()
	return must(r.open(r.Store).Version(r.Context(), ref))(r).Root
}
