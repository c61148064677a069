package merkle

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/iotest"
)

// tinyChunks returns a tensor of n chunks of 8 bytes, and its data. Its made-up
// dtype packs 65,536 elements in a byte, which keeps long tensors small.
func tinyChunks(seed string, n int) (*Tensor, []byte) {
	t := &Tensor{DType: "TINY", Shape: []uint64{uint64(n), chunkElements}, Size: 8 * int64(n)}
	var data []byte
	for i := range n {
		sum := Sum(fmt.Append(nil, seed, i))
		data, t.Chunks = append(data, sum[:8]...), append(t.Chunks, Chunk{Sum(sum[:8]), 8})
	}
	return t, data
}

func mustProve(t testing.TB, nodes Nodes, root ID, name string, chunk *int) *Proof {
	t.Helper()
	p, err := Prove(nodes, root, "model", name, chunk)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// wantOnlyUnaltered checks that the proof holds, and that it fails once any one field is changed.
func wantOnlyUnaltered(t *testing.T, p *Proof, data []byte) {
	t.Helper()
	alterFields(t, p, data, true)
}

// alterFields leaves alone, unless all is set, what the proofs of a tensor's chunks have in common.
func alterFields(t *testing.T, p *Proof, data []byte, all bool) {
	root, steps := p.Root, 1
	fails := func(what string, data []byte) {
		if err := p.Verify(root, bytes.NewReader(data)); !errors.Is(err, ErrMismatch) {
			t.Fatalf("with another %s, got %v from %+v", what, err, p)
		}
	}
	alter := func(what string) func() { return func() { fails(what, data) } }
	flipped := func(id ID) ID { id[7] ^= 1; return id }
	if all {
		steps = len(p.Path)
		try(&p.Scheme, alter("scheme"), 2)
		try(&p.Root, alter("root"), flipped(p.Root))
		try(&p.Set, alter("set"), "other")
		try(&p.Tensor, alter("name"), p.Tensor+"x", "x"+p.Tensor)
		try(&p.DType, alter("dtype"), "BF16")
		try(&p.Shape, alter("shape"), []uint64{p.Shape[1], p.Shape[0]}, append(slices.Clone(p.Shape), 1), nil)
		try(&p.Size, alter("size"), p.Size+1, p.Size-8, -1)
		try(&p.Path, alter("path"), p.Path[1:], p.Path[:len(p.Path)-1], append(slices.Clone(p.Path), p.Path[0]), nil)
	}
	try(&p.ID, alter("ID"), flipped(p.ID))
	if p.Chunk == nil {
		try(&p.Chunk, alter("chunk"), new(0))
	} else {
		try(&p.Chunk, alter("chunk"), nil, new(*p.Chunk+1), new(*p.Chunk-1))
		// The index must hold even if the step agrees with it.
		for _, by := range []int{-1, 1} {
			try(&p.Chunk, func() { try(&p.Path[0].Index, alter("chunk and index"), p.Path[0].Index+by) }, new(*p.Chunk+by))
		}
	}
	for i := range steps {
		s := &p.Path[i]
		try(&s.Height, alter("height"), s.Height+1, s.Height-1)
		try(&s.Count, alter("count"), s.Count+1, s.Count-1)
		try(&s.Index, alter("index"), s.Index+1, s.Index-1, s.Index+s.Count)
		try(&s.Key, alter("key"), s.Key+"x")
		try(&s.Size, alter("size"), s.Size+1)
		try(&s.Siblings, alter("sibling"), append(slices.Clone(s.Siblings), ID{}))
		try(&s.Pages, alter("page"), append(slices.Clone(s.Pages), Page{}))
		for j, id := range s.Siblings {
			try(&s.Siblings[j], alter("sibling"), flipped(id))
		}
		for j, page := range s.Pages {
			try(&s.Pages[j], alter("page"), Page{page.Size + 8, page.ID}, Page{page.Size, flipped(page.ID)})
		}
	}
	fails("first byte", append([]byte{data[0] ^ 1}, data[1:]...))
	fails("shorter length", data[:len(data)-1])
	fails("longer length", append(slices.Clone(data), 0))
	if err := p.Verify(root, bytes.NewReader(data)); err != nil {
		t.Fatalf("%+v: %v", p, err)
	}
}

func try[T any](field *T, check func(), values ...T) {
	defer func(old T) { *field = old }(*field)
	for _, *field = range values {
		check()
	}
}

// For each size, a tensor's chunks, a layer's tensors and a set's layers all number n.
func TestAlteredProofsFailForEverySizeTo100(t *testing.T) {
	for n := 1; n <= 100; n++ {
		t.Run(fmt.Sprint(n), func(t *testing.T) {
			t.Parallel()
			long, data := tinyChunks("long", n)
			short, shortData := tinyChunks("short", 1)
			tensors := []Named{{"layers.0.long", long}}
			for i := 1; i < n; i++ {
				tensors = append(tensors, Named{fmt.Sprint("layers.0.w", i), short}, Named{fmt.Sprintf("layers.%d.w", i), short})
			}
			v := oneFile(tensors)
			nodes := mustBuild(t, v)
			wantOnlyUnaltered(t, mustProve(t, nodes, v.Root, "layers.0.long", nil), data)
			for i := range n {
				alterFields(t, mustProve(t, nodes, v.Root, "layers.0.long", &i), data[8*i:][:8], i == n/2)
			}
			if n > 1 {
				wantOnlyUnaltered(t, mustProve(t, nodes, v.Root, tensors[n].Name, nil), shortData)
				wantOnlyUnaltered(t, mustProve(t, nodes, v.Root, tensors[n-1].Name, new(0)), shortData)
			}
		})
	}
}

func TestProofsThroughPages(t *testing.T) {
	long, data := tinyChunks("long", 30_000)
	short, shortData := tinyChunks("short", 1)
	tensors := []Named{{"long", long}}
	for i := range 700 {
		tensors = append(tensors, Named{fmt.Sprint("wide.w", i), short}, Named{fmt.Sprintf("layers.%d.w", i), short})
	}
	v := oneFile(tensors)
	nodes := mustBuild(t, v)
	if height := nodes[long.ID].Height; height != 2 {
		t.Fatalf("the long tensor has height %d", height)
	}
	for _, i := range []int{0, 17_001, 29_999} {
		wantOnlyUnaltered(t, mustProve(t, nodes, v.Root, "long", &i), data[8*i:][:8])
	}
	for _, name := range []string{"wide.w0", "wide.w699", "layers.350.w"} {
		wantOnlyUnaltered(t, mustProve(t, nodes, v.Root, name, nil), shortData)
	}
	if err := mustProve(t, nodes, v.Root, "long", nil).Verify(v.Root, bytes.NewReader(data)); err != nil {
		t.Error(err)
	}
}

func TestProofEdges(t *testing.T) {
	uneven := &Tensor{DType: "TINY", Shape: []uint64{3 * chunkElements / 2}, Size: 12, Chunks: []Chunk{{Sum([]byte("12345678")), 8}, {Sum([]byte("tail")), 4}}}
	v := oneFile([]Named{{"uneven", uneven}, {"empty", &Tensor{DType: "F32", Shape: []uint64{0}}}})
	nodes := mustBuild(t, v)
	last := mustProve(t, nodes, v.Root, "uneven", new(1))
	if err := errors.Join(last.Verify(v.Root, bytes.NewBufferString("tail")), mustProve(t, nodes, v.Root, "empty", nil).Verify(v.Root, new(bytes.Buffer))); err != nil {
		t.Error(err)
	}
	broken := errors.New("broken disk")
	if err := last.Verify(v.Root, iotest.ErrReader(broken)); !errors.Is(err, broken) || errors.Is(err, ErrMismatch) {
		t.Errorf("a failed read gave %v", err)
	}
	for name, chunk := range map[string]*int{"absent": nil, "empty": new(0), "uneven": new(-1)} {
		if _, err := Prove(nodes, v.Root, "model", name, chunk); err == nil {
			t.Errorf("%s was proved", name)
		}
	}
}

func FuzzProof(f *testing.F) {
	long, data := tinyChunks("long", 300)
	v := oneFile([]Named{{"w", long}})
	nodes := mustBuild(f, v)
	for _, chunk := range []*int{nil, new(0), new(299)} {
		seed, _ := json.Marshal(mustProve(f, nodes, v.Root, "w", chunk))
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, encoded []byte) {
		var p Proof
		if json.Unmarshal(encoded, &p) != nil || p.Verify(v.Root, bytes.NewReader(data[:8])) != nil {
			return
		}
		if p.Tensor != "w" || p.Chunk == nil || *p.Chunk != 0 || !slices.Equal(p.Shape, long.Shape) {
			t.Fatalf("a false proof holds: %s", encoded)
		}
	})
}
