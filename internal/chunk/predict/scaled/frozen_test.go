package scaled

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"mstore/internal/chunk/codec"
)

// frozen returns the vectors in testdata/frozen.txt, which never change. Each line has a tensor of
// made.safetensors, how many of its bytes were then changed, a recipe and a payload.
func frozen(t testing.TB) []coded {
	text, err := os.ReadFile("testdata/frozen.txt")
	if err != nil {
		t.Fatal(err)
	}
	tensors := map[string][]byte{}
	for _, x := range readTensors(t, "testdata/made.safetensors") {
		tensors[x.name] = x.data
	}
	source, _ := made(t)
	turned := transposed(source[0])
	var list []coded
	for line := range strings.Lines(string(text)) {
		c, changes := coded{bases: [][]byte{tensors["source.weight"]}}, 0
		if _, err := fmt.Sscanf(line, "%s %d %x %x", &c.name, &changes, &c.recipe, &c.payload); err != nil {
			t.Fatal(err)
		}
		if isTransposed(c.name) {
			c.bases[0] = turned.data
		}
		c.plain = changed(tensors[c.name], changes)
		list = append(list, c)
	}
	return list
}

func changed(data []byte, count int) []byte {
	data = bytes.Clone(data)
	for i := range count {
		data[i*i*14%len(data)]++
	}
	return data
}

func TestFrozenPayloads(t *testing.T) {
	var cc codec.Coder
	var decoder coder
	for _, c := range frozen(t) {
		got := make([]byte, len(c.plain))
		err := decoder.Decode(&cc, got, c.payload, c.bases, c.recipe)
		if err != nil || !bytes.Equal(got, c.plain) {
			t.Errorf("%s decodes to other bytes: %v", c.name, err)
		}
	}
}

// Every frozen recipe is run with all the arithmetic there is, on a source that also has
// blank groups, groups of one sign, subnormals, huge values, infinities and NaNs.
func TestFrozenArithmetic(t *testing.T) {
	vectors := frozen(t)
	base := bytes.Clone(vectors[0].bases[0])
	for i := range 256 {
		base[i], base[256+i|1], base[512+i|1] = 0, base[256+i|1]&0x7f, base[512+i|1]|0x80
		base[768+i|1] &= 0x80
	}
	for i, odd := range []string{"\x80\x7f", "\x80\xff", "\xc1\x7f", "\x81\xff", "\x7f\x7f", "\x7f\xff", "\x00\x80", "\x80\x47"} {
		copy(base[1024+200*i:], odd)
	}
	var cc codec.Coder
	var decoder coder
	sum := sha256.New()
	for _, c := range vectors {
		got, recipe := make([]byte, len(c.plain)), bytes.Clone(c.recipe)
		for i := range byte(36) {
			recipe[2], recipe[5], recipe[6], recipe[8] = i%4, i/4%3, i/12, c.recipe[8]&31^(i%7)|i/5%3<<5
			if err := decoder.Decode(&cc, got, []byte{byte(Method), 0, missesNone}, [][]byte{base}, recipe); err != nil {
				t.Fatal(err)
			}
			sum.Write(got)
		}
	}
	const want = "e3017cf427aef033aab31469e6826afa364de2877d38d65017b92ce59d63d94c"
	if got := hex.EncodeToString(sum.Sum(nil)); got != want {
		t.Errorf("the predictions hash to %s, want %s", got, want)
	}
}

func decodeAnything(t *testing.T, decoder *coder, cc *codec.Coder, size int, payload, recipe, base []byte) {
	err := decoder.Decode(cc, make([]byte, size), payload, [][]byte{base}, recipe)
	if err != nil && !errors.Is(err, codec.ErrCorrupt) {
		t.Errorf("recipe %x, payload %x: %v", recipe, payload, err)
	}
}

func FuzzDecode(f *testing.F) {
	vectors := frozen(f)
	for _, c := range vectors {
		f.Add(uint16(len(c.plain)), c.payload, c.recipe)
	}
	var cc codec.Coder
	var decoder coder
	f.Fuzz(func(t *testing.T, size uint16, payload, recipe []byte) {
		decodeAnything(t, &decoder, &cc, int(size), payload, recipe, vectors[0].bases[0])
	})
}

func TestDamagedInputIsRefusedOrHarmless(t *testing.T) {
	rng := seeded(t, 10)
	var cc codec.Coder
	var decoder coder
	for _, c := range frozen(t) {
		for range 150 {
			recipe, payload, size := bytes.Clone(c.recipe), damaged(rng, c.payload, rng.IntN(2)), len(c.plain)
			for range rng.IntN(3) {
				recipe[rng.IntN(min(len(recipe), 44))] = byte(rng.IntN(1 << rng.IntN(9)))
			}
			if rng.IntN(2) == 0 {
				size, payload[1] = rng.IntN(size+20), byte(rng.IntN(128))
			}
			decodeAnything(t, &decoder, &cc, size, payload, recipe, c.bases[0])
		}
		for n := range c.recipe {
			if decoder.Decode(&cc, make([]byte, len(c.plain)), c.payload, c.bases, c.recipe[:n]) == nil {
				t.Fatalf("%s: the first %d bytes of the recipe were accepted", c.name, n)
			}
		}
	}
}
