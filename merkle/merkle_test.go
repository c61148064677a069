package merkle

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// fakeTensor has n chunks, whose IDs derive from seed.
func fakeTensor(seed string, n int) *Tensor {
	t := &Tensor{DType: "BF16", Shape: []uint64{uint64(n), chunkElements}, Size: int64(n) << 20}
	for i := range n {
		t.Chunks = append(t.Chunks, Chunk{Sum(fmt.Append(nil, seed, i)), 1 << 20})
	}
	return t
}

// oneFile returns a version with the given tensors in model.safetensors.
func oneFile(tensors []Named) *Version {
	f := File{Path: "model.safetensors", Size: 8, Layout: []Piece{{Chunk: Chunk{Sum([]byte("header..")), 8}}}}
	for _, t := range tensors {
		f.Layout = append(f.Layout, Piece{Tensor: t.Tensor})
		f.Size += t.Size
	}
	return &Version{Sets: []Set{{Name: "model", Tensors: slices.Clone(tensors)}}, Files: []File{f}}
}

func manyTensors(n int) []Named {
	tensors := make([]Named, n)
	for i := range tensors {
		name := fmt.Sprintf("layers.%d.expert%d.weight", i/10, i%10)
		tensors[i] = Named{name, fakeTensor(name, 1)}
	}
	return tensors
}

func mustBuild(t testing.TB, v *Version) NodeMap {
	t.Helper()
	nodes, err := Build(v)
	if err != nil {
		t.Fatal(err)
	}
	return nodes
}

func mustCompare(t *testing.T, a, b *Version) *Diff {
	t.Helper()
	aNodes, bNodes := mustBuild(t, a), mustBuild(t, b)
	d, err := Compare(aNodes, a.Root, bNodes, b.Root)
	if err != nil {
		t.Fatal(err)
	}
	return d
}

// The roots of scheme 1. If one of these changes, so has every stored root.
func TestVectors(t *testing.T) {
	for name, c := range map[string]struct {
		v    *Version
		root string
	}{
		"empty":        {&Version{}, "870ff254d0e894dbb1dd1e12a40bce3170cc247e0c09fb9c5d6f40bc2cc13864"},
		"one tensor":   {oneFile([]Named{{"w", fakeTensor("w", 3)}}), "d8ef322d2775d420d1e44c6c9f423ab80bf5ee58a0b87747c56109ba65fef8d4"},
		"paged chunks": {oneFile([]Named{{"w", fakeTensor("w", 1000)}}), "af36a349b6668e7038aaf41a7b9efce61ee6c4e8469428802bec29706d794ba1"},
		"paged layers": {oneFile(manyTensors(5000)), "76ea4b9e84e3acb123b82afe95c587f9b5a1abae570bfdcb543a7bd2412af9cd"},
	} {
		mustBuild(t, c.v)
		if got := c.v.Root.String(); got != c.root {
			t.Errorf("%s: root %s, want %s", name, got, c.root)
		}
	}
}

func TestOddEntryIsCarriedUp(t *testing.T) {
	e := []Entry{{Key: "a"}, {Key: "b"}, {Key: "c"}, {Key: "d"}, {Key: "e"}}
	want := hashPair(hashPair(hashPair(e[0].hash(), e[1].hash()), hashPair(e[2].hash(), e[3].hash())), e[4].hash())
	if hashEntries(e) != want {
		t.Error("five entries do not hash in the RFC 6962 shape")
	}
}

func TestLayer(t *testing.T) {
	for name, want := range map[string]string{
		"model.layers.7.mlp.0.weight": "model.layers.7", "model.norm.weight": "model.norm", "0.weight": "0",
		"weight": "weight", "": "", "a..b": "a.", "h.1x.w": "h.1x", "state.12": "state.12",
	} {
		if got := Layer(name); got != want {
			t.Errorf("Layer(%q) = %q, want %q", name, got, want)
		}
	}
}

func TestChunkSize(t *testing.T) {
	for _, c := range []struct {
		shape []uint64
		size  int64
		want  int
	}{
		{[]uint64{10, 10}, 200, 1 << 20}, {[]uint64{10, 10}, 400, 2 << 20}, {nil, 8, 4 << 20},
		{[]uint64{256}, 144, 294912}, {[]uint64{2}, 1, 1 << 18}, {[]uint64{1}, 16, 8 << 20},
		{[]uint64{1}, 17, 1 << 20}, {[]uint64{3}, 4, 1 << 20}, {[]uint64{0}, 0, 1 << 20},
		{[]uint64{1 << 40, 1 << 40}, 4, 1 << 20}, {[]uint64{1 << 48}, 1 << 50, 2 << 20},
	} {
		if got := ChunkSize(c.shape, c.size); got != c.want {
			t.Errorf("ChunkSize(%v, %d) = %d, want %d", c.shape, c.size, got, c.want)
		}
	}
}

func TestDigestIgnoresShardingAndOrder(t *testing.T) {
	tensors := manyTensors(40)
	a := oneFile(tensors)
	slices.Reverse(tensors)
	b := oneFile(tensors)
	b.Files = append(oneFile(tensors[:7]).Files, oneFile(tensors[7:]).Files...)
	b.Files[0].Path = "shard.safetensors"
	mustBuild(t, a)
	mustBuild(t, b)
	if a.Sets[0].Digest != b.Sets[0].Digest || a.Root == b.Root {
		t.Errorf("digests %s and %s, roots %s and %s", a.Sets[0].Digest, b.Sets[0].Digest, a.Root, b.Root)
	}
}

func TestRoundTripThroughEncoding(t *testing.T) {
	v := oneFile(append(manyTensors(4000), Named{"big", fakeTensor("big", 700)}))
	decoded := NodeMap{}
	for id, n := range mustBuild(t, v) {
		var err error
		decoded[id], err = DecodeNode(n.Encode())
		if err != nil || decoded[id].ID() != id {
			t.Fatalf("node %s: %v", id, err)
		}
	}
	got, _, err := Check(decoded, v.Root)
	if err != nil || !reflect.DeepEqual(got, v) {
		t.Fatalf("the loaded version differs; error: %v", err)
	}
	for _, named := range v.Sets[0].Tensors {
		if id, err := Lookup(decoded, v.Root, "other", named.Name); err != nil || id != named.ID {
			t.Fatalf("Lookup(%q) = %s, %v", named.Name, id, err)
		}
	}
	for _, name := range []string{"", "layers.7.absent", "zzz"} {
		if id, err := Lookup(decoded, v.Root, "model", name); err != nil || !id.IsZero() {
			t.Errorf("Lookup(%q) = %s, %v", name, id, err)
		}
	}
}

func TestOneEditTouchesFewPages(t *testing.T) {
	tensors := manyTensors(50_000)
	a := oneFile(tensors)
	before := mustBuild(t, a)
	changed := slices.Clone(tensors)
	changed[31_000].Tensor = fakeTensor("other", 1)
	inserted := slices.Insert(slices.Clone(tensors), 100, Named{"layers.10x.0.w", fakeTensor("new", 1)})
	for _, b := range []*Version{oneFile(changed), oneFile(inserted)} {
		after, fresh := mustBuild(t, b), 0
		for id := range after {
			if before[id] == nil {
				fresh++
			}
		}
		d, err := Compare(before, a.Root, after, b.Root)
		if err != nil {
			t.Fatal(err)
		}
		if fresh > 16 || d.HashComparisons > 500 || len(d.ChangedTensors)+len(d.AddedTensors) != 1 {
			t.Errorf("%d new nodes, %d comparisons, changed %v, added %v", fresh, d.HashComparisons, d.ChangedTensors, d.AddedTensors)
		}
	}
}

func TestCompareAgreesWithBruteForce(t *testing.T) {
	for seed := range uint64(20) {
		rng := rand.New(rand.NewPCG(seed, 0))
		old := append(manyTensors(rng.IntN(4000)), Named{"big", fakeTensor("big", 600)})
		want := Diff{ChangedTensors: []string{"big"}}
		var next []Named
		for _, named := range old[:len(old)-1] {
			switch rng.IntN(1 + 50*int(seed)) {
			case 1:
				want.RemovedTensors = append(want.RemovedTensors, named.Name)
			case 2:
				want.ChangedTensors = append(want.ChangedTensors, named.Name)
				next = append(next, Named{named.Name, fakeTensor(named.Name+"'", 1)})
			case 3:
				want.AddedTensors = append(want.AddedTensors, named.Name+"2")
				next = append(next, Named{named.Name + "2", named.Tensor})
				fallthrough
			default:
				want.UnchangedTensors = append(want.UnchangedTensors, named.Name)
				next = append(next, named)
			}
		}
		big, at := fakeTensor("big", 601), rng.IntN(600)
		big.Chunks[at].ID = Sum(nil)
		d := mustCompare(t, oneFile(old), oneFile(append(next, Named{"big", big})))
		for _, lists := range [][2][]string{
			{d.ChangedTensors, want.ChangedTensors}, {d.AddedTensors, want.AddedTensors},
			{d.RemovedTensors, want.RemovedTensors}, {d.UnchangedTensors, want.UnchangedTensors},
		} {
			slices.Sort(lists[1])
			if !slices.Equal(lists[0], lists[1]) {
				t.Fatalf("seed %d: got %d names, want %d", seed, len(lists[0]), len(lists[1]))
			}
		}
		wantBytes := int64(len(want.ChangedTensors)+len(want.AddedTensors)+1) << 20
		if !slices.Equal(d.ChunkChanges["big"], []int{at, 600}) || d.ChangedBytes != wantBytes {
			t.Fatalf("seed %d: chunks %v, %d changed bytes", seed, d.ChunkChanges["big"], d.ChangedBytes)
		}
	}
}

func TestCompareEqualVersionsTakesOneComparison(t *testing.T) {
	d := mustCompare(t, oneFile(manyTensors(3000)), oneFile(manyTensors(3000)))
	if d.HashComparisons != 1 || len(d.UnchangedTensors) != 3000 || d.ChangedBytes != 0 {
		t.Errorf("%d comparisons, %d unchanged", d.HashComparisons, len(d.UnchangedTensors))
	}
}

func TestCompareSets(t *testing.T) {
	a, b := oneFile(manyTensors(2)), oneFile(manyTensors(2))
	b.Sets[0].Name = "pytorch_model"
	if d := mustCompare(t, a, b); len(d.UnchangedTensors) != 2 {
		t.Errorf("lone sets with different names: %+v", d)
	}
	b.Sets = []Set{a.Sets[0], {Name: "optimizer", Tensors: []Named{{"step", fakeTensor("s", 1)}}}}
	if d := mustCompare(t, a, b); !slices.Equal(d.AddedTensors, []string{"optimizer:step"}) {
		t.Errorf("added %v", d.AddedTensors)
	}
}

func TestBuildRefusesBadPaths(t *testing.T) {
	for _, paths := range [][]string{
		{"/etc/x"}, {"../x"}, {"a/../../x"}, {""}, {"."}, {"a//b"}, {"a\x00"}, {"\xff"}, {"a/.GIT/config"},
		{"a", "a"}, {"a", "a.txt", "a/b"}, {strings.Repeat("x", maxKey+1)},
	} {
		v := &Version{}
		for _, p := range paths {
			v.Files = append(v.Files, File{Path: p})
		}
		if _, err := Build(v); !errors.Is(err, ErrInvalid) {
			t.Errorf("%.20q: %v", paths, err)
		}
	}
}

// forge returns a tree whose one file has the given top node.
func forge(nodes NodeMap, file *Node) ID {
	b := builder{nodes: nodes}
	files := b.node("", &Node{Kind: KindFiles, Entries: []Entry{b.node("f", file)}})
	return b.list(KindVersion, "", []byte{Scheme}, []Entry{b.named(KindSets, "", nil), files}).ID
}

func TestLoadRefusesExponentialTree(t *testing.T) {
	nodes := NodeMap{}
	n := &Node{Kind: KindFile, Head: make([]byte, 32), Entries: slices.Repeat([]Entry{{Size: 1}}, maxEntries)}
	for height := range uint8(5) {
		page := (&builder{nodes: nodes}).node("", n)
		n = &Node{KindFile, height + 1, n.Head, slices.Repeat([]Entry{page}, maxEntries)}
	}
	if _, err := Load(nodes, forge(nodes, n)); !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), "expands") {
		t.Errorf("got %v", err)
	}
}

func TestCheckRefusesNeedlessPaging(t *testing.T) {
	nodes := NodeMap{}
	page := (&builder{nodes: nodes}).node("", &Node{Kind: KindFile, Entries: []Entry{{Size: 1}}})
	root := forge(nodes, &Node{KindFile, 1, make([]byte, 32), []Entry{page}})
	if _, _, err := Check(nodes, root); !errors.Is(err, ErrInvalid) {
		t.Errorf("got %v", err)
	}
}

func FuzzDecodeNode(f *testing.F) {
	for _, n := range mustBuild(f, oneFile(manyTensors(3))) {
		f.Add(n.Encode())
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		n, err := DecodeNode(data)
		if err != nil {
			return
		}
		if !bytes.Equal(n.Encode(), data) {
			t.Fatal("two encodings give one node")
		}
		nodes := NodeMap{n.ID(): n}
		_, _ = LoadTensor(nodes, n.ID())
		_, _, _ = Check(nodes, forge(nodes, n))
	})
}

func TestLaterSchemesAreTooNew(t *testing.T) {
	for scheme, tooNew := range map[byte]bool{0: false, NewestScheme + 1: true} {
		b := builder{nodes: NodeMap{}}
		root := b.list(KindVersion, "", []byte{scheme}, []Entry{b.named(KindSets, "", nil), b.named(KindFiles, "", nil)}).ID
		if _, err := Load(b.nodes, root); !errors.Is(err, ErrInvalid) || errors.Is(err, ErrTooNew) != tooNew {
			t.Errorf("scheme %d: got %v", scheme, err)
		}
	}
	v := &Version{Scheme: NewestScheme}
	nodes, err := Build(v)
	if err != nil {
		t.Fatal(err)
	}
	if got, _, err := Check(nodes, v.Root); err != nil || got.Scheme != NewestScheme {
		t.Errorf("got %+v and %v", got, err)
	}
	if _, err := Build(&Version{Scheme: NewestScheme + 1}); !errors.Is(err, ErrInvalid) {
		t.Errorf("building in a later scheme gave %v", err)
	}
}
