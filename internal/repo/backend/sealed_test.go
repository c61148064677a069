package backend

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"testing"

	"mstore/internal/lib/fault"
)

func TestSealedFilesShowEveryFlip(t *testing.T) {
	data := seal("name", []byte(`{"a":1}`))
	for bit := range 8 * len(data) {
		flipped := slices.Clone(data)
		flipped[bit/8] ^= 1 << (bit % 8)
		if _, ok := Unseal[map[string]int]("name", flipped); ok {
			t.Fatalf("bit %d goes unnoticed", bit)
		}
	}
	if _, ok := Unseal[map[string]int]("other", data); ok {
		t.Error("a file under another's name is accepted")
	}
}

func TestRecoverAndMend(t *testing.T) {
	ctx, b := t.Context(), NewFolder(t.TempDir())
	data := seal("file", []byte("41"))
	data[1] ^= 2
	if err := os.WriteFile(b.path("file"), data, 0o666); err != nil {
		t.Fatal(err)
	}
	if _, err := ReadSealed[int](ctx, b, "file"); !errors.Is(err, fault.ErrCorrupt) {
		t.Errorf("a damaged file reads with %v", err)
	}
	if v, ok, err := Recover[int](ctx, b, "file"); v != 41 || !ok {
		t.Errorf("recovered %d, %v", v, err)
	}
	// The second finds the file sound, and leaves it.
	if err := errors.Join(Mend(ctx, b, "file", 41), Mend(ctx, b, "file", 7)); err != nil {
		t.Fatal(err)
	}
	if v, err := ReadSealed[int](ctx, b, "file"); v != 41 {
		t.Errorf("a mended file reads as %d, %v", v, err)
	}
}

func FuzzUnseal(f *testing.F) {
	f.Add(seal("name", []byte(`{"a":1}`)))
	f.Fuzz(func(t *testing.T, data []byte) {
		line, _, _ := bytes.Cut(data, []byte("\n"))
		if _, ok := Unseal[map[string]int]("name", data); ok && !bytes.Equal(data, seal("name", line)) {
			t.Fatalf("%q is accepted", data)
		}
	})
}
