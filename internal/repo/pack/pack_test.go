package pack

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"mstore/internal/lib/fault"
	"mstore/internal/repo/backend"
	"mstore/merkle"
)

// oneFile is a backend with the same bytes under every name.
type oneFile struct {
	backend.Backend
	data []byte
}

func (f oneFile) ReadAt(_ context.Context, _ string, p []byte, offset int64) error {
	if offset+int64(len(p)) > int64(len(f.data)) {
		return io.ErrUnexpectedEOF
	}
	copy(p, f.data[offset:])
	return nil
}

// write returns a pack with n objects of every sort.
func write(t testing.TB, n int) (Table, []byte) {
	b := backend.NewFolder(t.TempDir())
	w, err := Create(t.Context(), b, Owner{1}, Version(1+n%2))
	for i := 0; i < n && err == nil; i++ {
		data := bytes.Repeat([]byte{byte(i)}, 1+i%7)
		e := Entry{Key: Key{Kind(i % 3), merkle.Sum([]byte{byte(i), byte(i >> 8)})}, CRC: Checksum(data)}
		if e.Kind == Chunk {
			e.Size, e.Type, e.Method, e.Depth, e.Skip = 1000*i, 2, 3, uint8(i/3%3), 1
			for range e.Depth {
				e.Needs = append(e.Needs, merkle.Sum(data))
			}
		}
		_, err = w.Add(e, data)
	}
	if err = errors.Join(err, w.Finish(), w.Upload.Publish()); err != nil {
		t.Fatal(err)
	}
	data, err := b.ReadAll(t.Context(), w.Name.Path())
	if err != nil {
		t.Fatal(err)
	}
	return w.Table, data
}

// readAll reads every byte of a pack.
func readAll(ctx context.Context, name Name, data []byte) (Table, error) {
	b := oneFile{data: data}
	table, err := ReadTable(ctx, b, name, int64(len(data)))
	if err != nil {
		return table, err
	}
	return table, errors.Join(CheckHeader(ctx, b, name, table.Version),
		Walk(ctx, b, &table, func(*Entry) bool { return true }, func(_ *Entry, _ []byte, damage error) error { return damage }))
}

func TestRoundTrip(t *testing.T) {
	for _, n := range []int{0, 9, 500} { // the last has a table beyond the first read
		want, data := write(t, n)
		got, err := readAll(t.Context(), want.Name, data)
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%d objects: %v, or another table", n, err)
		}
		size := Overhead
		for _, e := range got.Entries {
			size += e.Footprint()
		}
		if size != int64(len(data)) {
			t.Errorf("the footprints add up to %d of %d bytes", size, len(data))
		}
	}
}

func TestEveryFlipIsFoundAndUndone(t *testing.T) {
	want, data := write(t, 9)
	last := want.Entries[len(want.Entries)-1]
	for bit := range 8 * len(data) {
		flipped := slices.Clone(data)
		flipped[bit/8] ^= 1 << (bit % 8)
		if _, err := readAll(t.Context(), want.Name, flipped); !errors.Is(err, fault.ErrCorrupt) {
			t.Fatalf("bit %d: got %v", bit, err)
		}
		if int64(bit/8) >= last.Offset+int64(last.Stored) {
			if got, err := RecoverTable(t.Context(), oneFile{data: flipped}, want.Name, want.Size); err != nil || !reflect.DeepEqual(got, want) {
				t.Fatalf("bit %d: the table was not recovered: %v", bit, err)
			}
		}
	}
}

func TestCutsAndOtherNamesAreFound(t *testing.T) {
	want, data := write(t, 9)
	for size := range data {
		if _, err := readAll(t.Context(), want.Name, data[:size]); !errors.Is(err, fault.ErrCorrupt) {
			t.Fatalf("cut to %d bytes: got %v", size, err)
		}
	}
	if _, err := readAll(t.Context(), Name{2}, data); !errors.Is(err, fault.ErrCorrupt) {
		t.Errorf("under another name: got %v", err)
	}
}

func TestFlipBack(t *testing.T) {
	data := make([]byte, 1<<16)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	for _, bit := range []int{0, 7, 12345, 8*len(data) - 1} {
		flipped := slices.Clone(data)
		flipped[bit/8] ^= 1 << (bit % 8)
		if !FlipBack(flipped, Checksum(flipped), Checksum(data)) || !bytes.Equal(flipped, data) {
			t.Errorf("bit %d was not corrected", bit)
		}
	}
}

func FuzzPack(f *testing.F) {
	want, data := write(f, 9)
	f.Add(data)
	f.Fuzz(func(t *testing.T, data []byte) {
		_, errRead := readAll(t.Context(), want.Name, data)
		_, errRecover := RecoverTable(t.Context(), oneFile{data: data}, want.Name, int64(len(data)))
		for _, err := range []error{errRead, errRecover} {
			if err != nil && !errors.Is(err, fault.ErrCorrupt) && !errors.Is(err, fault.ErrTooNew) {
				t.Fatal(err)
			}
		}
	})
}

// FuzzTable goes past the checksum, which stops nearly all of FuzzPack's inputs.
func FuzzTable(f *testing.F) {
	want, data := write(f, 9)
	end := want.Entries[8].Offset + int64(want.Entries[8].Stored)
	f.Add(data[end:len(data)-footerSize], end)
	f.Fuzz(func(t *testing.T, table []byte, end int64) {
		entries, err := parseTable(table, end)
		var again []byte
		for _, e := range entries {
			again = e.AppendFields(e.appendTo(again))
		}
		if err == nil && !bytes.Equal(again, table) {
			t.Fatalf("%x was accepted, and encodes as %x", table, again)
		}
	})
}
