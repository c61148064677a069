package store_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"mstore/internal/testkit/modeltest"
	"mstore/store"
)

// addTrusting adds the folder, checks what was stored against its files, and returns how many bytes were read.
func (b *addBench) addTrusting(opts store.AddOptions) int64 {
	b.t.Helper()
	opts.TrustTimes = true
	added, err := b.Add(b.t.Context(), b.model, "m", opts)
	b.check(err)
	if slices.ContainsFunc(added.Notes, func(note string) bool { return strings.Contains(note, "kind of disk") }) {
		b.t.Skip("the times of the temporary folder's disk are not trusted")
	}
	hashed, err := store.Hash(b.t.Context(), b.model, store.ReadOptions{})
	b.check(err)
	if added.Root != hashed.Root {
		b.t.Fatalf("the root is %s, and the files have %s", added.Root, hashed.Root)
	}
	v, err := b.Version(b.t.Context(), "m")
	b.check(err)
	out := b.t.TempDir()
	_, err = v.Checkout(out, store.CheckoutOptions{})
	b.check(err)
	modeltest.WantSame(b.t, out, b.model)
	return added.LogicalBytes - added.UnreadBytes
}

func (b *addBench) wantRead(opts store.AddOptions, want int64) {
	b.t.Helper()
	if got := b.addTrusting(opts); got != want {
		b.t.Fatalf("the add read %d bytes, want %d", got, want)
	}
}

func TestTrustTimesReadsWhatHasChanged(t *testing.T) {
	t.Parallel()
	b := newAddBench(t)
	notes := filepath.Join(b.model, "notes")
	b.check(os.WriteFile(notes, []byte("first"), 0o666))
	all := b.addTrusting(store.AddOptions{})
	b.wantRead(store.AddOptions{}, 0)

	info, err := os.Stat(notes)
	b.check(err)
	for _, path := range []string{notes, notes + ".new"} { // in place, and by a rename
		b.check(os.WriteFile(path, []byte(path[len(path)-5:]), 0o666))
		b.check(os.Chtimes(path, info.ModTime(), info.ModTime()))
		if path != notes {
			b.check(os.Rename(path, notes))
		}
		b.wantRead(store.AddOptions{}, 5)
		b.wantRead(store.AddOptions{}, 0)
	}
	b.wantRead(store.AddOptions{Expected: store.Expected{Strict: true}}, all)
	b.check(os.Remove(notes))
	b.wantRead(store.AddOptions{}, 0)
}

func TestTrustTimesSeesAWriteThroughAMapping(t *testing.T) {
	t.Parallel()
	b := newAddBench(t)
	data, err := os.ReadFile(b.weights)
	b.check(err)
	file, err := os.OpenFile(b.weights, os.O_RDWR, 0)
	b.check(err)
	mapped, err := unix.Mmap(int(file.Fd()), 0, len(data), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	b.check(err)
	b.check(file.Close())
	mapped[len(data)-2]++
	b.addTrusting(store.AddOptions{})
	mapped[len(data)-2]++ // the page is dirty already, so this sets no time
	b.check(unix.Munmap(mapped))
	b.wantRead(store.AddOptions{}, int64(len(data)))
}

func TestTrustTimesReadsWhatTheStoreLacks(t *testing.T) {
	t.Parallel()
	b := newAddBench(t)
	all := b.addTrusting(store.AddOptions{})

	// The tree stays, and a chunk is marked as damaged.
	packs, err := filepath.Glob(filepath.Join(b.dir, "packs", "*"))
	b.check(err)
	packs = slices.DeleteFunc(packs, func(path string) bool { return !b.before["packs/"+filepath.Base(path)].IsZero() })
	data, err := os.ReadFile(packs[0])
	b.check(err)
	clear(data[len(data)/2:][:64])
	b.check(os.WriteFile(packs[0], data, 0o666))
	_, _ = b.Repair(t.Context(), store.RepairOptions{}) // it has nothing to mend from
	b.wantRead(store.AddOptions{}, all)

	other := newAddBench(t)
	other.model = b.model
	other.wantRead(store.AddOptions{}, all)
}
