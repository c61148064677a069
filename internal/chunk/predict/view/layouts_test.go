package view

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"mstore/internal/chunk/codec"
)

// A layout is a target, with the tensors that it is made of.
type layout struct {
	name   string
	source []array
	target array
}

// layouts returns ways in which engines and trainers arrange weights, and the reverse of each.
func layouts(width, head int) []layout {
	q, k, v := weights(1, width, width), weights(2, 2*head, width), weights(3, 2*head, width)
	k2, v2, up := weights(4, width, width), weights(5, width, width), weights(6, 3*width+8, width)
	norm, tiny := weights(7, width), weights(8, 40)
	for i := range norm.values {
		norm.values[i] = 1 + float32(int(norm.values[i]*1000))/128
	}
	heads := func(a array) array { return a.reshape(width/head, head, width) }
	fused := concat(0, q, k, v)
	byHead := concat(1, heads(q), heads(k2), heads(v2)).reshape(3*width, width)
	stack := concat(0, q, k2, v2).reshape(3, width, width)
	flat := concat(0, up.flat(), norm, q.flat(), tiny, k.flat(), v.flat())
	padding := array{[]int{1000}, make([]float32, 1000)}
	rows := func(a array) array { return a.reshape(width, 1, width) }
	return []layout{
		{"fused", []array{v, q, k}, fused},
		{"first of fused", []array{fused}, q},
		{"last of fused", []array{fused}, v},
		{"fused by head", []array{q, k2, v2}, byHead},
		{"part of fused by head", []array{byHead}, k2},
		{"fused by head and transposed", []array{q, k2, v2}, byHead.swap(0)},
		{"fused by row", []array{q, k2}, concat(1, rows(q), rows(k2)).reshape(2*width, width)},
		{"fused and transposed", []array{q, k, v}, fused.swap(0)},
		{"part of fused and transposed", []array{fused.swap(0)}, k},
		{"stacked", []array{v2, k2, q}, stack},
		{"part of a stack", []array{stack}, k2},
		{"stacked and transposed", []array{v2, k2, q}, stack.swap(1)},
		{"part of a transposed stack", []array{stack.swap(1)}, v2},
		{"transposed", []array{up}, up.swap(0)},
		{"transposed square", []array{q}, q.swap(0)},
		{"permuted", []array{q}, q.permuted(head)},
		{"unpermuted", []array{q.permuted(head)}, q},
		{"permuted part of fused", []array{fused}, k.permuted(head)},
		{"shard of rows", []array{up}, up.split(0, 3)[2]},
		{"shard of columns", []array{up}, up.split(1, 4)[1]},
		{"shard of a transpose", []array{up}, up.swap(0).split(1, 2)[1]},
		{"shards of rows joined", up.split(0, 5), up},
		{"shards of columns joined", up.split(1, 4), up},
		{"three ranks given two", up.split(0, 2), up.split(0, 3)[1]},
		{"three ranks of columns given two", up.split(1, 2), up.split(1, 3)[1]},
		{"columns given rows", up.split(0, 2), up.split(1, 2)[1]},
		{"fused shards", []array{fused}, concat(0, q.split(0, 2)[1], k.split(0, 2)[1], v.split(0, 2)[1])},
		{"flat", []array{k, v, norm, tiny, q, up}, flat},
		{"padded partition", []array{k, v, norm, tiny, q, up}, concat(0, flat.split(0, 3)[1], flat.split(0, 3)[2], padding)},
		{"part of flat", []array{flat}, q},
		{"across partitions", flat.split(0, 3), up},
		{"three partitions given two", flat.split(0, 2), flat.split(0, 3)[1]},
		{"padded vocabulary", []array{up}, concat(0, up, array{[]int{16, width}, make([]float32, 16*width)})},
	}
}

// withStrangers hides the source among other tensors of the same shapes.
func withStrangers(source []array) (all []array) {
	for i, a := range source {
		all = append(all, weights(uint64(100+i), a.shape...), a)
	}
	return all
}

func TestEveryLayoutIsFoundWithoutNames(t *testing.T) {
	for _, c := range []struct {
		width, head int
		from, to    string
	}{{192, 32, "BF16", "BF16"}, {480, 80, "BF16", "F32"}, {384, 128, "F32", "BF16"}, {256, 64, "I8", "I8"}} {
		for _, l := range layouts(c.width, c.head) {
			t.Run(fmt.Sprint(l.name, c), func(t *testing.T) {
				j := newJob(c.from, withStrangers(l.source)...)
				target := j.addTarget("target", c.to, l.target)
				j.derive(t)
				if size := j.storedSize(t, target); size > 100+int(target.Size)/1000 {
					t.Errorf("%d of %d bytes, %d of them the recipe", size, target.Size, len(target.Plan.Recipe))
				}
			})
		}
	}
}

func TestAFineTuneInAnotherLayoutCostsWhatItDoesInTheSame(t *testing.T) {
	for _, noise := range []float32{0.02, 0.2} {
		for _, l := range layouts(384, 64) {
			t.Run(fmt.Sprint(l.name, noise), func(t *testing.T) {
				tuned := l.target.tuned(noise)
				j := newJob("BF16", withStrangers(l.source)...)
				target := j.addTarget("target", "BF16", tuned)
				j.derive(t)
				plain := new(codec.Coder).Encode(nil, codec.Chunk{Type: codec.BF16, Data: tuned.bytes("BF16")}, codec.Chunk{Type: codec.BF16, Data: l.target.bytes("BF16")})
				if size := j.storedSize(t, target); size > len(plain)+int(target.Size)/100 {
					t.Errorf("%d bytes, against %d in the same layout", size, len(plain))
				}
			})
		}
	}
}

// quantised rounds to 4 bits, and leaves each group with a scale and an offset of its own.
func quantised(a array, group int) (codes []float32) {
	for values := range slices.Chunk(a.values, group) {
		low, high := slices.Min(values), slices.Max(values)
		for _, x := range values {
			codes = append(codes, float32(math.Round(float64(15*(x-low)/(high-low)))))
		}
	}
	return codes
}

func TestQuantisedSamplesAreMatched(t *testing.T) {
	for _, l := range layouts(384, 64) {
		wanted := []string{"fused", "fused by head", "stacked", "transposed", "permuted", "shards of rows joined", "last of fused", "permuted part of fused", "shard of columns"}
		if !slices.Contains(wanted, l.name) {
			continue
		}
		t.Run(l.name, func(t *testing.T) {
			j := newJob("BF16")
			for i, a := range withStrangers(l.source) {
				j.addSource(fmt.Sprintf("layers.3.%c.weight", 'a'+i), "BF16", a)
			}
			j.addTarget("blk.3.codes", "BF16", l.target)
			codes := quantised(l.target, 32)
			read := func(dst []float32, start int64) error { copy(dst, codes[start:]); return nil }
			match, err := NewMatcher(&j.Job).Match(t.Context(), Sample{Name: "blk.3.codes", Shape: l.target.dims(), Read: read, Group: 32, Noise: 0.15})
			if err != nil || match == nil {
				t.Fatal("no match:", err)
			}
			got := make([]float32, len(codes))
			if err := match.Floats(got, 0); err != nil || !slices.Equal(got, l.target.values) {
				t.Error("the view has other values:", err)
			}
		})
	}
}

func TestRowsThatResembleEachOtherAreToldApart(t *testing.T) {
	const rows, cols = 4096, 256
	embedding, common := weights(1, rows, cols), weights(2, cols)
	for i := range embedding.values {
		embedding.values[i] = math.Float32frombits(math.Float32bits(embedding.values[i]/3+common.values[i%cols]) &^ 0xffff)
	}
	clear(embedding.values[:cols]) // a padding token
	for i, shard := range append(embedding.split(0, 3), embedding.split(1, 2)...) {
		j := newJob("BF16", embedding)
		target := j.addTarget("shard", "F32", shard)
		j.derive(t)
		if size := j.storedSize(t, target); size > 300 {
			t.Errorf("shard %d takes %d bytes", i, size)
		}
	}
}

func TestTheNextStateOfAnOptimizerCostsLittleSearch(t *testing.T) {
	j := newJob("F32")
	for i := range 64 {
		name := fmt.Sprintf("state.%d.exp_avg", i)
		j.addSource(name, "F32", weights(uint64(i), 128, 128))
		j.addTarget(name, "F32", weights(uint64(100+i), 128, 128))
	}
	j.derive(t)
	for _, target := range j.Targets {
		if target.Plan != nil {
			t.Errorf("%s has a plan", target.Name)
		}
	}
	// Every worker may start on one before the first has failed.
	if read := j.bytesRead.Load() / j.Targets[0].Size; read > 32 {
		t.Errorf("the search read %d of 64 tensors", read)
	}
}

func TestASearchKeepsToItsAllowance(t *testing.T) {
	j, stranger := newJob("F32"), weights(1, 512, 512)
	for i := range 40 {
		stranger.values[0] = float32(i)
		j.addSource(fmt.Sprint("w", i), "F32", stranger)
	}
	j.Effort = 0
	j.addTarget("other", "F32", weights(2, 256, 512))
	j.derive(t)
	if read := j.bytesRead.Load(); read > leastAllowance || j.Targets[0].Plan != nil {
		t.Errorf("the search read %d bytes, and found %v", read, j.Targets[0].Plan)
	}
}

// Whatever a search makes of odd shapes and values, its view must be a valid one of the right length.
func TestAnyViewFoundIsValid(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	found := 0
	for seed := range uint64(300) {
		a := weights(seed, 1+random.IntN(90), 1+random.IntN(200))
		for range random.IntN(4) {
			from, odd := random.IntN(len(a.values)), []float32{0, 1, float32(math.NaN()), float32(math.Inf(1))}[random.IntN(4)]
			for i := from; i < min(from+random.IntN(900), len(a.values)); i++ {
				a.values[i] = odd
			}
		}
		copied := a
		for range 1 + random.IntN(3) {
			dim := random.IntN(2)
			parts := copied.split(dim, 1+random.IntN(4))
			random.Shuffle(len(parts), func(i, k int) { parts[i], parts[k] = parts[k], parts[i] })
			copied = concat(dim, append(parts, parts[0])...)
			if random.IntN(3) == 0 {
				copied = copied.swap(0)
			}
		}
		j := newJob("F32", a.split(random.IntN(2), 1+random.IntN(3))...)
		target := j.addTarget("copy", "F32", copied)
		j.derive(t)
		if target.Plan == nil {
			continue
		}
		found++
		if v, _, err := Parse(target.Plan.Recipe[1:]); err != nil || v.Len() != int64(len(copied.values)) {
			t.Fatalf("seed %d: %v", seed, err)
		}
	}
	if found < 60 {
		t.Errorf("only %d views were found", found)
	}
}
