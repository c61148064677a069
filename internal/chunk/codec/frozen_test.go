package codec

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
)

// A vector is a line of testdata/vectors.txt: a payload that every later
// version must decode. Lines may be added, and never changed.
type vector struct {
	name          string
	size          int
	sum           []byte // the start of the plain chunk's SHA-256
	payload, base []byte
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
		var baseType, payload string
		var baseLen int
		if _, err := fmt.Sscanf(line, "%s %d %x %s %d %s", &v.name, &v.size, &v.sum, &baseType, &baseLen, &payload); err != nil {
			t.Fatal(err)
		}
		if v.payload, err = base64.StdEncoding.DecodeString(payload); err != nil {
			t.Fatal(err)
		}
		v.base = frozenBase(TypeOf(baseType), baseLen).Data
		all = append(all, v)
	}
	return all
}

func frozenBase(t Type, n int) Chunk {
	if t.IsFloat() {
		return seeded(0).weights(t, n)
	}
	return Chunk{t, seeded(0).noise(n)}
}

func TestFrozenVectors(t *testing.T) {
	p, seen := newCoders(), map[Method]bool{}
	for _, v := range vectors(t) {
		seen[MethodOf(v.payload)] = true
		for _, c := range p {
			plain := make([]byte, v.size)
			err := c.Decode(plain, v.payload, v.base)
			if sum := sha256.Sum256(plain); err != nil || !bytes.HasPrefix(sum[:], v.sum) {
				t.Errorf("%s: %v: decodes wrongly: %v", v.name, c.simd(), err)
			}
		}
	}
	for _, m := range Methods() {
		if !seen[m] {
			t.Errorf("no vector for %v", m)
		}
	}
}

func TestRefusals(t *testing.T) {
	var c Coder
	base := make([]byte, 64)
	bomb := append([]byte{byte(methodZstd)}, c.compress(make([]byte, 1<<20))...)
	for name, payload := range map[string][]byte{
		"empty":                nil,
		"unknown method":       {byte(numMethods)},
		"needs factors":        {byte(numMethods), 1, 0, 1, 0, 0},
		"short raw":            {byte(methodRaw), 1},
		"no unit":              {byte(methodRepeat)},
		"zstd beyond dst":      bomb,
		"unknown layout":       {byte(methodPlanes), byte(numTypes)},
		"integers on a grid":   {byte(methodGrid), byte(Int32<<4 | Int32), 1, 0, 0},
		"base is too short":    {byte(methodSame), byte(BF16<<4 | F32)},
		"bytes after the end":  {byte(methodSame), 0, 0},
		"patch beyond the end": {byte(methodPatch), byte(BF16<<4 | BF16), 32, 0, 0},
		"grown in grown":       {byte(methodGrown), 1, 1, byte(methodGrown), byte(methodRepeat), 0},
	} {
		if err := c.Decode(make([]byte, 64), payload, base); !errors.Is(err, ErrCorrupt) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

// decodeAll decodes what may be damaged. Kernels and twin must agree even on that.
func (p coders) decodeAll(t *testing.T, dst, payload, base []byte) {
	t.Helper()
	wantErr := p[0].Decode(dst, payload, base)
	if wantErr != nil && !errors.Is(wantErr, ErrCorrupt) {
		t.Fatalf("%x: error %v does not wrap ErrCorrupt", payload, wantErr)
	}
	want := bytes.Clone(dst)
	for _, c := range p[1:] {
		clear(dst)
		if err := c.Decode(dst, payload, base); (err == nil) != (wantErr == nil) || err == nil && !bytes.Equal(dst, want) {
			t.Fatalf("%x: %v and %v disagree: %v, %v", payload, bestKernels, c.simd(), wantErr, err)
		}
	}
}

func FuzzDecode(f *testing.F) {
	for _, v := range vectors(f) {
		if v.size < 1<<16 {
			f.Add(v.payload, v.base, uint16(v.size))
		}
	}
	p := newCoders()
	f.Fuzz(func(t *testing.T, payload, base []byte, size uint16) {
		p.decodeAll(t, make([]byte, size), payload, base)
	})
}

func FuzzRoundTrip(f *testing.F) {
	for _, e := range examples(1024) {
		f.Add(e.plain.Data, e.base.Data, uint8(e.plain.Type), uint8(e.base.Type))
	}
	p := newCoders()
	f.Fuzz(func(t *testing.T, plain, base []byte, own, other uint8) {
		p.roundTrip(t, Chunk{Type(own), plain}, Chunk{Type(other), base})
	})
}
