package catalog

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"sync/atomic"
	"testing"

	"mstore/internal/lib/fault"
	"mstore/internal/repo/backend"
	"mstore/merkle"
)

// A cachedLog is a store's folder, and the folder for its snapshots.
type cachedLog struct {
	store, cache string
	reads        atomic.Int64
}

// process returns the catalog as a new process would have it.
func (l *cachedLog) process() *Catalog {
	c := New(backend.NewInterceptedFolder(l.store, func(s backend.Step, do func() error) error {
		if s.Kind == backend.StepRead {
			l.reads.Add(1)
		}
		return do()
	}))
	c.CacheIn(l.cache, 8)
	return c
}

func newCachedLog(t testing.TB, entries int) *cachedLog {
	l := &cachedLog{store: t.TempDir(), cache: t.TempDir()}
	for i := range entries {
		e := &Entry{Op: OpAdd, Root: merkle.ID{1, byte(i)}, Record: fmt.Sprint("record", i), Tags: []string{Latest, fmt.Sprint("v", i)}}
		if i%7 == 6 {
			e = &Entry{Op: OpRemove, Roots: []merkle.ID{{1, byte(i - 3)}}}
		} else if i%11 == 10 {
			e = &Entry{Op: OpFence, Claim: "claim"}
		}
		if err := l.process().Append(t.Context(), "org/M", func(*Model) (*Entry, error) { return e, nil }); err != nil {
			t.Fatal(err)
		}
	}
	return l
}

func TestSnapshotSparesReadingTheLog(t *testing.T) {
	l := newCachedLog(t, 60)
	want, _ := New(backend.NewFolder(l.store)).Model(t.Context(), "org/M")
	for _, damaged := range []bool{false, true} {
		l.reads.Store(0)
		got, err := l.process().Model(t.Context(), "org/M")
		if err != nil {
			t.Fatal(err)
		}
		got.cached = 0
		if !reflect.DeepEqual(got, want) || (l.reads.Load() > 12) != damaged {
			t.Errorf("after %d reads the model is %v, and should be %v", l.reads.Load(), got, want)
		}
		if err := os.Truncate(filepath.Join(l.cache, escape("org/M")), 500); err != nil {
			t.Fatal(err)
		}
	}
}

// Taking a gap for the end would let the next entry fill it.
func TestSnapshotDoesNotHideAGapAfterIt(t *testing.T) {
	l := newCachedLog(t, 12)
	if err := os.Remove(filepath.Join(l.store, entryPath("org/M", 11))); err != nil {
		t.Fatal(err)
	}
	if _, err := l.process().Model(t.Context(), "org/M"); !errors.Is(err, fault.ErrCorrupt) {
		t.Errorf("reading gives %v", err)
	}
}

func survivesASnapshot(m *Model) bool {
	again := decodeSnapshot("m", m.snapshot())
	same := again != nil && slices.EqualFunc(m.Versions, again.Versions, Version.equal)
	if same {
		again.Versions = m.Versions // equal notes may differ in a time's zone, or in an empty map
	}
	return same && reflect.DeepEqual(m, again)
}

func FuzzSnapshot(f *testing.F) {
	data, _ := os.ReadFile(filepath.Join(newCachedLog(f, 18).cache, escape("org/M")))
	f.Add(data[:len(data)-4])
	edited, _ := Replay("m", everyEdit())
	data = edited.snapshot()
	f.Add(data[:len(data)-4])
	f.Fuzz(func(t *testing.T, data []byte) {
		if m := decodeSnapshot("m", binary.LittleEndian.AppendUint32(data, crc32.ChecksumIEEE(data))); m != nil && !survivesASnapshot(m) {
			t.Fatalf("%v does not survive a snapshot", m)
		}
	})
}
