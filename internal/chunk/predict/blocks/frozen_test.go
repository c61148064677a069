package blocks

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"mstore/internal/chunk/codec"
)

// A vector is a line of testdata/vectors.txt: a payload that every later
// version must decode, on every processor. Lines may be added, and never changed.
type vector struct {
	name            string
	size            int
	sum, oddSum     []byte // the start of the SHA-256 of what it gives with ggmlSource as its base, and with oddFloats
	recipe, payload []byte
}

func vectors(t testing.TB) (all []vector) {
	for _, line := range lines(t, "testdata/vectors.txt") {
		var v vector
		if _, err := fmt.Sscanf(line, "%s %d %x %x %x %x", &v.name, &v.size, &v.sum, &v.oddSum, &v.recipe, &v.payload); err != nil {
			t.Fatal(err)
		}
		all = append(all, v)
	}
	return all
}

func TestFrozenVectors(t *testing.T) {
	var c coder
	var entropy codec.Coder
	for _, v := range vectors(t) {
		check := func(base, want []byte) {
			plain := make([]byte, v.size)
			err := c.Decode(&entropy, plain, v.payload, [][]byte{base}, v.recipe)
			if sum := sha256.Sum256(plain); err != nil || !bytes.HasPrefix(sum[:], want) {
				t.Errorf("%s decodes to %x, want %x: %v", v.name, sum[:8], want, err)
			}
		}
		check(floatBytes(ggmlSource()), v.sum)
		check(oddFloats(1024), v.oddSum)
	}
}

// decodeAny decodes with a coder that has been used and with a new one, which must agree.
func decodeAny(t *testing.T, used *coder, entropy *codec.Coder, size int, payload, base, recipe []byte) {
	got, want := make([]byte, size), make([]byte, size)
	err := used.Decode(entropy, got, payload, [][]byte{base}, recipe)
	if err != nil {
		if !errors.Is(err, codec.ErrCorrupt) {
			t.Fatal(err)
		}
		return
	}
	fresh := &coder{formats: used.formats}
	if err := fresh.Decode(entropy, want, payload, [][]byte{base}, recipe); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("the payload %x depends on those before it: %v", payload, err)
	}
}

func FuzzDecode(f *testing.F) {
	for _, v := range vectors(f) {
		f.Add(uint16(v.size), v.payload, floatBytes(ggmlSource()), v.recipe)
	}
	var c coder
	var entropy codec.Coder
	f.Fuzz(func(t *testing.T, size uint16, payload, base, recipe []byte) {
		decodeAny(t, &c, &entropy, int(size), payload, base, recipe)
	})
}

func TestDamagedVectors(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var c coder
	var entropy codec.Coder
	bases := [][]byte{floatBytes(ggmlSource()), oddFloats(1024), noise(1, 4096)}
	for _, v := range vectors(t) {
		for i := range 60 {
			payload, recipe := slices.Clone(v.payload), slices.Clone(v.recipe)
			for range 1 + i%3 {
				payload[random.IntN(len(payload))] = byte(random.Uint32())
			}
			switch i % 10 {
			case 0:
				payload = payload[:random.IntN(len(payload))]
			case 1, 2:
				payload = v.payload
				recipe[random.IntN(len(recipe))] ^= 1 << random.IntN(8)
			}
			decodeAny(t, &c, &entropy, v.size, payload, bases[i%len(bases)], recipe)
		}
	}
}
