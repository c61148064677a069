package view

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"mstore/internal/chunk/codec"
)

// A vector is a line of testdata/vectors.txt: a payload that every later
// version must decode, on every processor. Lines may be added, and never changed.
type vector struct {
	name            string
	size            int
	sum             []byte // the start of the SHA-256 of what it gives with patternBases
	recipe, payload []byte
}

func vectors(t testing.TB) (all []vector) {
	text, err := os.ReadFile("testdata/vectors.txt")
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(text)) {
		var v vector
		if _, err := fmt.Sscanf(line, "%s %d %x %x %x", &v.name, &v.size, &v.sum, &v.recipe, &v.payload); err != nil {
			t.Fatal(err)
		}
		all = append(all, v)
	}
	return all
}

// patternBases returns a chunk of fixed bytes for each that the elements from start up to end need, unless those are large.
func patternBases(v *View, start, end int64) (bases [][]byte) {
	var list baseList
	if start < 0 || end > v.Len() || !list.collect(v, start, end) {
		return nil
	}
	for _, ref := range list.refs {
		size := v.sources[ref.source].chunkBytes(ref.index)
		if size > 1<<16 {
			return nil
		}
		base, state := make([]byte, size), uint32(ref.source<<16)+uint32(ref.index)
		for i := range base {
			state = state*1664525 + 1013904223
			base[i] = byte(state >> 24)
		}
		bases = append(bases, base)
	}
	return bases
}

// decodeAny decodes size bytes with the bases that the recipe asks for, if the payload starts at a small offset.
func decodeAny(t *testing.T, c *coder, size int, payload, recipe []byte) ([]byte, error) {
	var bases [][]byte
	if c.parse(recipe) == nil && len(payload) > 1 {
		bases = patternBases(c.view, int64(payload[1]), int64(payload[1])+int64(size/c.typ.Width()))
	}
	plain := make([]byte, size)
	err := c.Decode(new(codec.Coder), plain, payload, bases, recipe)
	if err != nil && !errors.Is(err, codec.ErrCorrupt) {
		t.Fatal(err)
	}
	return plain, err
}

func TestFrozenVectors(t *testing.T) {
	var c coder
	for _, v := range vectors(t) {
		plain, err := decodeAny(t, &c, v.size, v.payload, v.recipe)
		if sum := sha256.Sum256(plain); err != nil || !bytes.HasPrefix(sum[:], v.sum) {
			t.Errorf("%s decodes to %x, want %x: %v", v.name, sum[:8], v.sum, err)
		}
	}
}

func FuzzDecode(f *testing.F) {
	for _, v := range vectors(f) {
		f.Add(uint16(v.size), v.payload, v.recipe)
	}
	var c coder
	f.Fuzz(func(t *testing.T, size uint16, payload, recipe []byte) {
		_, _ = decodeAny(t, &c, int(size), payload, recipe) // it checks the error's kind
	})
}

func TestDamagedRecipesAreRefusedOrDecoded(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var c coder
	refused := 0
	for _, v := range vectors(t) {
		for range 300 {
			recipe := slices.Clone(v.recipe)
			recipe[random.IntN(len(recipe))] ^= 1 << random.IntN(8)
			if _, err := decodeAny(t, &c, v.size, v.payload, recipe); err != nil {
				refused++
			}
		}
	}
	if refused == 0 {
		t.Error("no damaged recipe was refused")
	}
}

// randomView returns a view over small chunks, with any strides.
func randomView(random *rand.Rand, types ...codec.Type) *View {
	var sources []source
	for range 1 + random.IntN(3) {
		sources = append(sources, source{types[random.IntN(len(types))], 40000, 2000 + random.Int64N(6000)})
	}
	var bands []band
	for range 1 + random.IntN(3) {
		outer, inner := 1+random.Int64N(3), 1+random.Int64N(40)
		b := band{rows: outer * inner}
		for range 1 + random.IntN(3) {
			stride := func() int64 { return []int64{0, 1, 1, 2, 67, 200}[random.IntN(6)] }
			p := piece{source: random.IntN(len(sources)+1) - 1, width: 1 + random.Int64N(70), offset: random.Int64N(9000)}
			p.axes = []axis{{outer, stride()}, {inner, stride()}, {p.width, stride()}}
			b.pieces = append(b.pieces, p)
		}
		bands = append(bands, b)
	}
	return newView(sources, bands)
}

// elementAt follows docs/views.md, one element at a time.
func elementAt(v *View, at int64, chunks map[chunkRef][]byte) []byte {
	out := make([]byte, v.typ.Width())
	b := v.bands[slices.IndexFunc(v.bands, func(b band) bool { return at < b.end() })]
	row, column := (at-b.start)/b.width, (at-b.start)%b.width
	p := b.pieces[slices.IndexFunc(b.pieces, func(p piece) bool { return column < p.column+p.width })]
	if p.source == zeros {
		return out
	}
	index, offset := row*p.width+column-p.column, p.offset
	for _, a := range slices.Backward(p.axes) {
		index, offset = index/a.count, offset+index%a.count*a.stride
	}
	s := v.sources[p.source]
	element := chunks[chunkRef{p.source, offset / s.chunkLen}][offset%s.chunkLen*int64(s.typ.Width()):][:s.typ.Width()]
	if s.typ != v.typ {
		widen(out, element, s.typ)
		return out
	}
	return element
}

func TestAWindowGivesWhatTheFormatSays(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	var w Window
	for i := range 400 {
		types := [][]codec.Type{{codec.BF16}, {codec.F32}, {codec.Int8}, {codec.Int64}, {codec.BF16, codec.F16, codec.F32}}[i%5]
		v, _, err := Parse(randomView(random, types...).Append(nil))
		if err != nil {
			t.Fatal(err)
		}
		start := random.Int64N(v.Len())
		end := start + 1 + random.Int64N(v.Len()-start)
		bases := patternBases(v, start, end)
		if err := w.Open(v, start, end, bases); err != nil {
			t.Fatal(err)
		}
		chunks := map[chunkRef][]byte{}
		for j, ref := range w.list.refs {
			chunks[ref] = bases[j]
		}
		var want []byte
		for at := start; at < end; at++ {
			want = append(want, elementAt(v, at, chunks)...)
		}
		if !bytes.Equal(w.bytes(), want) {
			t.Fatalf("view %d, %x, differs between %d and %d", i, v.Append(nil), start, end)
		}
	}
}
