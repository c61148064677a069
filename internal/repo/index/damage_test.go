package index

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"testing"

	"mstore/internal/repo/pack"
	"mstore/merkle"
)

// tall returns the index of filled, with enough more that its packs and its copies have branches.
func tall(t testing.TB) *Index {
	x := filled(t)
	var more []Contents
	for i := range byte(100) {
		name := pack.Name{1 + i%5, 1 + i}
		more = append(more, Contents{Name: name, Size: 500, Copies: []Copy{{Pack: name, Entry: pack.Entry{Key: pack.Key{Kind: pack.Node, ID: merkle.ID{i, 1}}}}}})
	}
	if err := x.Add(more); err != nil {
		t.Fatal(err)
	}
	return x
}

func bytesOf(t testing.TB, x *Index) []byte {
	data, err := os.ReadFile(x.path)
	if err != nil {
		t.Fatal(err)
	}
	return bytes.TrimRight(data, "\x00")
}

// survive overwrites part of an index's bytes, and uses it. It may then fail or
// forget, but never invent, nor take much memory.
func survive(t *testing.T, path string, data []byte, offset int, patch []byte) {
	damaged := append(bytes.Clone(data), make([]byte, 2*os.Getpagesize())...)
	copy(damaged[offset:], patch)
	if err := os.WriteFile(path, damaged, 0o666); err != nil {
		t.Fatal(err)
	}
	x := NewScratch(path)
	defer x.Close()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	copies, errCopies := x.Copies(nodeKey)
	for _, c := range copies {
		if want := contents(c.Pack[0]).Copies[1]; !reflect.DeepEqual(c, want) {
			t.Fatalf("%x at %d: got %+v, want %+v", patch, offset, c, want)
		}
	}
	_, errPacks := x.Packs()
	_, errRemembered := x.Remembered([]pack.Name{{3}})
	for _, err := range []error{errCopies, errPacks, errRemembered, x.Advance([]Contents{contents(4)}, 0, 1), x.Drop([]pack.Name{{1}})} {
		if err != nil && !errors.Is(err, ErrDamaged) {
			t.Fatalf("%x at %d: %v", patch, offset, err)
		}
	}
	runtime.ReadMemStats(&after)
	if after.TotalAlloc-before.TotalAlloc > 16<<20 {
		t.Fatalf("%x at %d: it took %d bytes", patch, offset, after.TotalAlloc-before.TotalAlloc)
	}
}

func fuzzDamage(f *testing.F, x *Index) {
	data := bytesOf(f, x)
	for _, offset := range []int{0, 16, 4096 + 32, bytes.Index(data, []byte("node bytes"))} {
		f.Add(uint(offset), []byte("damage"))
	}
	f.Add(uint(17329), []byte(" H\xc1\xdf1")) // sizes in an inline bucket
	f.Add(uint(17301), []byte("\xf1\xbd_"))   // an entry that passes for a bucket
	f.Fuzz(func(t *testing.T, offset uint, patch []byte) {
		survive(t, filepath.Join(t.TempDir(), "index.db"), data, int(offset%uint(len(data))), patch)
	})
}

func FuzzDamage(f *testing.F)     { fuzzDamage(f, filled(f)) }
func FuzzTallDamage(f *testing.F) { fuzzDamage(f, tall(f)) }

// Each field of each page's header and first elements becomes huge, and a link to the page itself.
func TestDamagedSizesAndLinks(t *testing.T) {
	data, path, size := bytesOf(t, tall(t)), filepath.Join(t.TempDir(), "index.db"), os.Getpagesize()
	for id := 2; id*size < len(data); id++ {
		for field := 8; field < headerSize+2*elementSize; field += 4 {
			for _, value := range []uint32{1 << 28, uint32(id)} {
				survive(t, path, data, id*size+field, binary.NativeEndian.AppendUint32(nil, value))
			}
		}
		longList := binary.NativeEndian.AppendUint64([]byte{0xFF, 0xFF, 0, 0, 0, 0}, 1<<30)
		survive(t, path, data, id*size+10, longList)
	}
}

// A bucket must read what bbolt has written, at any height and with values of several pages.
func TestScansMatchWhatWasPut(t *testing.T) {
	const n = 3000
	x := filled(t)
	key := func(i int) []byte { return fmt.Appendf(nil, "%0200d", i) }
	for start := range 3 {
		var items []item
		for i := start; i < n; i += 3 {
			items = append(items, item{key(2*i + 1), make([]byte, max(i%500-490, 0)*1000)})
		}
		if err := x.update(func(t *tx) error { return t.bands.put(items) }); err != nil {
			t.Fatal(err)
		}
	}
	err := x.view(func(b *tx) error {
		b.bands.check(nil, true)
		for from := 0; from <= 2*n; from += 125 {
			up, down := from|1, (from+1)&^1-1
			for k, value := range b.bands.upFrom(key(from)) {
				if _, err := unseal(key(up), value); err != nil {
					return fmt.Errorf("up from %d: got %s, want %d", from, k, up)
				}
				up += 2
			}
			for k := range b.bands.downFrom(key(from)) {
				if !bytes.Equal(k, key(down)) {
					return fmt.Errorf("down from %d: got %s, want %d", from, k, down)
				}
				down -= 2
			}
			if found := b.bands.get(key(from)) != nil; up != 2*n+1 || down != -1 || found != (from%2 == 1) {
				return fmt.Errorf("from %d: stopped at %d and %d; found it: %v", from, up, down, found)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}
