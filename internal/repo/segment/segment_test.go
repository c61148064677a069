package segment

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"testing"

	"mstore/internal/repo/backend"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func sample() []Excerpt {
	e := Excerpt{Path: "packs/a", Size: 100}
	e.Append(10, []byte("node"))
	e.Append(14, []byte("sketch"))
	e.Append(95, []byte("table"))
	return []Excerpt{e, Whole("versions/b", []byte("record"))}
}

func TestEveryFlippedBitIsDamage(t *testing.T) {
	data := encode(sample())
	if got, _, err := decode(data); err != nil || !reflect.DeepEqual(got, sample()) {
		t.Fatalf("got %v, %v", got, err)
	}
	for bit := range 8 * len(data) {
		data[bit/8] ^= 1 << (bit % 8)
		if _, _, err := decode(data); !errors.Is(err, errDamaged) {
			t.Errorf("with bit %d flipped: %v", bit, err)
		}
		data[bit/8] ^= 1 << (bit % 8)
	}
	for n := range data {
		if _, _, err := decode(data[:n]); !errors.Is(err, errDamaged) {
			t.Errorf("cut to %d bytes: %v", n, err)
		}
	}
}

// FuzzDecode gives its input a right checksum, so as to reach the directory.
func FuzzDecode(f *testing.F) {
	data := encode(sample())
	footer := len(data) - footerSize
	start := footer - int(binary.LittleEndian.Uint32(data[footer:]))
	f.Add(data[len(header):start], data[start:footer])
	f.Fuzz(func(t *testing.T, pieces, directory []byte) {
		_, _, _ = decode(slices.Concat(pieces, directory))
		data := binary.LittleEndian.AppendUint32(slices.Concat([]byte(header), pieces, directory), uint32(len(directory)))
		data = binary.LittleEndian.AppendUint32(data, checksum([]byte(header), directory))
		if excerpts, _, err := decode(data); err == nil && !bytes.Equal(encode(excerpts), data) {
			t.Error("it does not encode to the same bytes")
		}
	})
}

type host struct {
	*Cache
	t *testing.T
}

func newBackend(t *testing.T) backend.Backend {
	return backend.NewInterceptedFolder(t.TempDir(), func(s backend.Step, do func() error) error {
		if s.Kind == backend.StepSync || s.Kind == backend.StepSyncDir {
			return nil
		}
		return do()
	})
}

func (h host) load() *Set { return must(h.Load(h.t.Context())) }

func (h host) add(set *Set, gone string, excerpts ...Excerpt) {
	u := h.Update(h.t.Context(), set, func(path string) bool { return path == gone })
	for _, e := range excerpts {
		must(0, u.Add(e))
	}
	must(0, u.Finish())
}

func file(i, size int) Excerpt {
	return Whole(fmt.Sprint("f/", i), bytes.Repeat([]byte{byte(i)}, size))
}

func (h host) wantFiles(n int) *Set {
	set := h.load()
	for i := range n {
		if got, err := set.Over(h.backend).ReadAll(h.t.Context(), fmt.Sprint("f/", i)); err != nil || got[0] != byte(i) {
			h.t.Fatalf("file %d: %v", i, err)
		}
	}
	return set
}

func TestMergingKeepsSegmentsFew(t *testing.T) {
	const files = 300
	rng, total := rand.New(rand.NewPCG(1, 1)), 0
	b, written := newBackend(t), int64(0)
	h := host{NewCache(b, t.TempDir()), t}
	for i := range files {
		size := 100 + rng.IntN(400)
		total += size
		set := h.load()
		if len(set.segments) > 5 {
			t.Fatalf("%d files are in %d segments", i, len(set.segments))
		}
		h.add(set, "", file(i, size))
		written += h.load().files[fmt.Sprint("f/", i)].in.size
	}
	host{NewCache(b, t.TempDir()), t}.wantFiles(files)
	if written > 20*int64(total) {
		t.Errorf("%d bytes were written for %d", written, total)
	}
	if set := h.load(); len(must(os.ReadDir(h.dir))) != len(set.segments) {
		t.Error("the cache keeps segments that have gone")
	}
}

func TestWritersThatMergeAtOnceLeaveOneCopy(t *testing.T) {
	b := newBackend(t)
	hosts, sets := make([]host, 8), make([]*Set, 8)
	for i := range hosts {
		hosts[i] = host{NewCache(b, t.TempDir()), t}
		if i == 0 {
			hosts[0].add(hosts[0].load(), "", file(0, 1000))
		}
		sets[i] = hosts[i].load()
	}
	for i, h := range hosts {
		h.add(sets[i], "", file(i+1, 1000))
	}
	excerpts := 0
	for _, s := range hosts[0].wantFiles(9).segments {
		excerpts += len(s.entries)
	}
	if excerpts != 9 {
		t.Errorf("9 files have %d excerpts", excerpts)
	}
}

func TestGoneFilesLeaveTheSegments(t *testing.T) {
	h := host{NewCache(newBackend(t), t.TempDir()), t}
	h.add(h.load(), "", file(0, 10_000), file(1, 10))
	h.add(h.load(), "f/1")
	if h.wantFiles(1).Has("f/1", 10) {
		t.Error("a file that has gone is still there")
	}
	h.add(h.load(), "f/0")
	if left := h.load().segments; len(left) > 0 {
		t.Errorf("%d segments are left", len(left))
	}
}

func TestDamagedLocalCopyIsFetchedAgain(t *testing.T) {
	h := host{NewCache(newBackend(t), t.TempDir()), t}
	must(0, backend.Put(t.Context(), h.backend, "f/0", []byte{0, 0, 0}))
	h.add(h.load(), "", file(0, 3))
	local := h.load().segments[0].local
	data := must(os.ReadFile(local))
	data[len(header)] = 9
	must(0, os.WriteFile(local, data, 0o600))
	h.wantFiles(1) // from the file itself
	must(0, h.backend.Delete(t.Context(), "f/0"))
	h.wantFiles(1)
}
