package lowrank

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"mstore/internal/chunk/codec"
)

// A vector is a line of testdata/vectors.txt: a payload that every later
// version must decode, on every processor. Lines may be added, and never changed.
type vector struct {
	name                 string
	size                 int
	sum                  []byte // the start of the plain chunk's SHA-256
	payload, base, basis []byte
}

func vectors(t testing.TB) (all []vector) {
	text, err := os.ReadFile("testdata/vectors.txt")
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(text)) {
		if strings.HasPrefix(line, "#") {
			continue
		}
		var v vector
		var base string
		var from, to int
		if _, err := fmt.Sscanf(line, "%s %d %x %s %d %d %x %x", &v.name, &v.size, &v.sum, &base, &from, &to, &v.basis, &v.payload); err != nil {
			t.Fatal(err)
		}
		v.base = noise(to)[from:]
		if base != "noise" {
			v.base = weights(codec.TypeOf(base), to).Data[from:to]
		}
		all = append(all, v)
	}
	if len(all) == 0 {
		t.Fatal("no vectors")
	}
	return all
}

func TestFrozenVectors(t *testing.T) {
	w := newTwins()
	for _, v := range vectors(t) {
		plain, err := w.decode(t, v.size, v.payload, v.base, v.basis)
		if sum := sha256.Sum256(plain); err != nil || !bytes.HasPrefix(sum[:], v.sum) {
			t.Errorf("%s decodes wrongly: %v", v.name, err)
		}
	}
}

func TestRefusals(t *testing.T) {
	w, good := newTwins(), vectors(t)[0]
	for name, spoil := range map[string]func(*vector){
		"no basis":          func(v *vector) { v.basis = nil },
		"a newer basis":     func(v *vector) { v.basis[0]++ },
		"a short basis":     func(v *vector) { v.basis = v.basis[:len(v.basis)-1] },
		"a long basis":      func(v *vector) { v.basis = append(v.basis, 0) },
		"a huge basis":      func(v *vector) { v.basis = appendNumbers(nil, basisVersion, maxCols, maxRank, minUnit, 0, 0) },
		"no payload":        func(v *vector) { v.payload = nil },
		"another method":    func(v *vector) { v.payload[0]-- },
		"a base of bytes":   func(v *vector) { v.payload[1] = byte(codec.Bytes) },
		"a short payload":   func(v *vector) { v.payload = v.payload[:len(v.payload)/2] },
		"a short base":      func(v *vector) { v.base = v.base[:len(v.base)-1] },
		"too small a chunk": func(v *vector) { v.size /= 2 },
	} {
		v := good
		v.payload, v.basis = bytes.Clone(v.payload), bytes.Clone(v.basis)
		spoil(&v)
		if _, err := w.decode(t, v.size, v.payload, v.base, v.basis); !errors.Is(err, codec.ErrCorrupt) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func (w *twins) decodeDamaged(t *testing.T, size int, payload, base, basis []byte) {
	if _, err := w.decode(t, size, payload, base, basis); err != nil && !errors.Is(err, codec.ErrCorrupt) {
		t.Fatal(err)
	}
}

func TestDamageIsSafe(t *testing.T) {
	w, rng := newTwins(), seeded(6)
	for _, v := range vectors(t) {
		for round := range 100 {
			payload, basis := bytes.Clone(v.payload), bytes.Clone(v.basis)
			target := [][]byte{payload, basis, payload[:16], basis[:16]}[round%4]
			target[rng.IntN(len(target))] ^= 1 << rng.IntN(8)
			w.decodeDamaged(t, v.size, payload, v.base, basis)
		}
	}
}

func FuzzDecode(f *testing.F) {
	for _, v := range vectors(f) {
		f.Add(uint16(v.size), uint16(len(v.base)), v.payload, v.basis)
	}
	w, base := newTwins(), noise(1<<16)
	f.Fuzz(func(t *testing.T, size, baseLen uint16, payload, basis []byte) {
		w.decodeDamaged(t, int(size), payload, base[:baseLen:baseLen], basis)
	})
}
