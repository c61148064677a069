package values

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/x448/float16"

	"mstore/merkle"
)

func dtypes() []string {
	return strings.Fields(`BF16 F16 F32 F64 I8 U8 BOOL I16 U16 I32 U32 I64 U64 F8_E4M3 F8_E5M2 F8_E4M3FNUZ F8_E5M2FNUZ F8_E8M0
		Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q2_K Q3_K Q4_K Q5_K Q6_K`)
}

func format(dtype string) Format {
	f, _ := FormatOf(dtype, nil, 0)
	return f
}

func encode(dtype string, values ...float64) (b []byte) {
	for _, v := range values {
		switch dtype {
		case "BF16":
			b = le.AppendUint16(b, uint16(math.Float32bits(float32(v))>>16))
		case "F16":
			b = le.AppendUint16(b, float16.Fromfloat32(float32(v)).Bits())
		case "F32":
			b = le.AppendUint32(b, math.Float32bits(float32(v)))
		case "F64":
			b = le.AppendUint64(b, math.Float64bits(v))
		case "I32":
			b = le.AppendUint32(b, uint32(int32(v)))
		}
	}
	return b
}

func near(a, b Stats) bool {
	within := func(x, y float64) bool { return math.Abs(x-y) <= 1e-12*math.Abs(y) }
	return a.Compared == b.Compared && a.Changed == b.Changed && a.NonFinite == b.NonFinite &&
		within(a.MaxChange, b.MaxChange) && within(a.DeltaNorm, b.DeltaNorm) && within(a.BaseNorm, b.BaseNorm)
}

func TestCompare(t *testing.T) {
	nan, inf, negativeZero := math.NaN(), math.Inf(1), math.Copysign(0, -1)
	floats := []string{"BF16", "F16", "F32", "F64"}
	for name, c := range map[string]struct {
		dtypes []string
		a, b   []float64
		want   Stats
	}{
		"two of five":     {append(floats, "I32"), []float64{2, -4, 4, 0, 0}, []float64{2, -1, 4, 0, -4}, Stats{5, 2, 0, 4, 5, 6}},
		"zeros and NaNs":  {floats, []float64{0, nan, inf, 2}, []float64{negativeZero, nan, inf, 2}, Stats{4, 0, 0, 0, 0, 2}},
		"a run diverges":  {floats, []float64{3, 4, inf, 0}, []float64{nan, inf, -inf, 1}, Stats{4, 4, 3, 1, 1, 5}},
		"rows were added": {floats, []float64{3, 4}, []float64{3, 5, 9}, Stats{2, 1, 0, 1, 1, 5}},
		"nothing":         {floats, nil, nil, Stats{}},
		"huge":            {[]string{"F64"}, []float64{3e200, 4e200}, []float64{0, 0}, Stats{2, 2, 0, 4e200, 5e200, 5e200}},
		"tiny":            {[]string{"F64"}, []float64{3e-200, 4e-200}, []float64{0, 0}, Stats{2, 2, 0, 4e-200, 5e-200, 5e-200}},
		"out of range":    {[]string{"F64"}, []float64{1e308}, []float64{-1e308}, Stats{1, 1, 0, math.MaxFloat64, math.MaxFloat64, 1e308}},
	} {
		for _, da := range c.dtypes {
			for _, db := range c.dtypes {
				if got := new(Comparer).Compare(format(da), encode(da, c.a...), format(db), encode(db, c.b...)); !near(got, c.want) {
					t.Errorf("%s, %s to %s: got %+v, want %+v", name, da, db, got, c.want)
				}
			}
		}
	}
}

func TestLargeIntegersAreExact(t *testing.T) {
	a := le.AppendUint64(le.AppendUint64(nil, 1<<62), math.MaxUint64)
	b := le.AppendUint64(le.AppendUint64(nil, 1<<62+1), 2)
	if s := new(Comparer).Compare(format("I64"), a, format("I64"), b); s.Changed != 2 || s.MaxChange != 3 {
		t.Errorf("signed: %+v", s)
	}
	if s := new(Comparer).Compare(format("U64"), a, format("U64"), b); s.Changed != 2 || s.MaxChange != 1<<64 {
		t.Errorf("unsigned: %+v", s)
	}
}

func TestEightBitFloats(t *testing.T) {
	for dtype, want := range map[string]map[byte]string{
		"F8_E4M3":     {0x7e: "448", 0x01: "0.001953125", 0xb8: "-1", 0xff: "NaN"},
		"F8_E5M2":     {0x7b: "57344", 0x3c: "1", 0xfc: "-Inf", 0x7d: "NaN"},
		"F8_E4M3FNUZ": {0x7f: "240", 0x40: "1", 0x80: "NaN"},
		"F8_E5M2FNUZ": {0x7f: "57344", 0xc0: "-1", 0x80: "NaN"},
		"F8_E8M0":     {0x7f: "1", 0x82: "8", 0xff: "NaN"},
	} {
		for b, value := range want {
			var got [1]float64
			format(dtype).decode(got[:], []byte{b})
			if fmt.Sprint(got[0]) != value {
				t.Errorf("%s %#x is %v, want %s", dtype, b, got[0], value)
			}
		}
	}
}

func TestFormatOfHoldsSizeToShape(t *testing.T) {
	for _, c := range []struct {
		dtype string
		shape []uint64
		size  int64
		ok    bool
	}{
		{"F32", nil, 4, true}, {"F32", []uint64{0, 5}, 0, true}, {"Q4_K", []uint64{2, 256}, 288, true},
		{"F32", []uint64{3}, 16, false}, {"Q8_0", []uint64{33}, 34, false}, {"F32", []uint64{1 << 32, 1 << 32}, 0, false},
		{"IQ2_XS", []uint64{256}, 74, false}, {"", nil, 0, false},
	} {
		if _, ok := FormatOf(c.dtype, c.shape, c.size); ok != c.ok {
			t.Errorf("%+v: got %v", c, ok)
		}
	}
}

// FuzzCompare holds the fast path, and the cutting into steps, to the plain definition.
func FuzzCompare(f *testing.F) {
	random := make([]byte, 9000)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(random)
	for i := range dtypes() {
		f.Add(uint8(i), random[:5000], uint8(i), random[1000:])
		f.Add(uint8(i), random, uint8(7*i), random[1:])
	}
	f.Fuzz(func(t *testing.T, i uint8, a []byte, j uint8, b []byte) {
		all := dtypes()
		fa, fb := format(all[int(i)%len(all)]), format(all[int(j)%len(all)])
		got := new(Comparer).Compare(fa, a, fb, b)
		if !isFinite(got.MaxChange) || !isFinite(got.DeltaNorm) || !isFinite(got.BaseNorm) {
			t.Fatalf("%s to %s: %+v", fa.dtype, fb.dtype, got)
		}
		if fa.dtype == fb.dtype && strings.HasSuffix(fa.dtype, "64") && fa.dtype != "F64" {
			return // more exact than the definition
		}
		x, y := make([]float64, got.Compared), make([]float64, got.Compared)
		fa.decode(x, a)
		fb.decode(y, b)
		if want := compareAny(x, y); !near(got, want) {
			t.Fatalf("%s to %s: got %+v, want %+v", fa.dtype, fb.dtype, got, want)
		}
	})
}

// version takes tensors as "name" or "name=content", in sets that start at a word ending in a colon.
func version(words string) *merkle.Version {
	v := new(merkle.Version)
	for _, word := range strings.Fields(words) {
		if set, ok := strings.CutSuffix(word, ":"); ok {
			v.Sets = append(v.Sets, merkle.Set{Name: set})
			continue
		}
		name, content, given := strings.Cut(word, "=")
		if !given {
			content = words + name
		}
		set := &v.Sets[len(v.Sets)-1]
		set.Tensors = append(set.Tensors, merkle.Named{Name: name, Tensor: &merkle.Tensor{ID: merkle.Sum([]byte(content))}})
	}
	return v
}

func TestMatch(t *testing.T) {
	for name, c := range map[string]struct{ a, b, want string }{
		"numbers by value":  {"m: l.10.w l.2.w", "bin: l.10.w l.2.w l.9.w", "l.2.w>l.2.w >l.9.w l.10.w>l.10.w"},
		"a wrapper":         {"m: a.w b.w", "m: base.model.a.w base.model.b.w", "a.w>base.model.a.w b.w>base.model.b.w"},
		"unwrapped":         {"m: module.a.w", "m: a.w", "module.a.w>a.w"},
		"old norms":         {"m: n.gamma n.beta", "m: bert.n.weight n.bias", "n.gamma>bert.n.weight n.beta>n.bias"},
		"same bytes":        {"m: x=1 y=2", "m: p=2 q=3", "y>p >q x>"},
		"two candidates":    {"m: a.w", "m: enc.a.w dec.a.w", "a.w> >dec.a.w >enc.a.w"},
		"tied":              {"m: x=1", "m: p=1 q=1", ">p >q x>"},
		"not out of layer":  {"m: norm.w", "m: l.0.norm.w", ">l.0.norm.w norm.w>"},
		"exact comes first": {"m: a.w", "m: a.w ema.a.w", "a.w>a.w >ema.a.w"},
		"sets stay apart":   {"unet: w vae: w", "unet: w text: w", "text:>w unet:w>w vae:w>"},
		"no weights":        {"", "m: w", ">w"},
	} {
		var got []string
		for _, p := range Match(version(c.a), version(c.b)) {
			got = append(got, strings.TrimPrefix(p.Set+":", ":")+p.A.Name+">"+p.B.Name)
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestCompareNames(t *testing.T) {
	want := strings.Fields("a a.b a.9 a.9.b a.9.2 a.9.10 a.10 a.19 a.100 a.123 ab b")
	for i, a := range want {
		for j, b := range want {
			if got := CompareNames(a, b); got < 0 != (i < j) || got > 0 != (i > j) {
				t.Errorf("%s against %s gives %d", a, b, got)
			}
		}
	}
}

func TestAligned(t *testing.T) {
	for want, pairs := range map[bool][][2][]uint64{
		true:  {{nil, nil}, {nil, {1}}, {{4, 3}, {6, 3}}, {{4}, {9}}, {{4, 3}, {4, 3, 1, 1}}},
		false: {{{4, 3}, {3, 4}}, {{4, 3}, {12}}, {{4, 3}, {4, 5}}, {nil, {2}}},
	} {
		for _, p := range pairs {
			if Aligned(p[0], p[1]) != want || Aligned(p[1], p[0]) != want {
				t.Errorf("%v: want %v", p, want)
			}
		}
	}
}

func BenchmarkCompare(b *testing.B) {
	rng, x := rand.New(rand.NewPCG(1, 1)), make([]float64, 1<<19)
	for i := range x {
		x[i] = rng.NormFloat64()
	}
	y := slices.Clone(x)
	for i := range y {
		y[i] += 0.003 * rng.NormFloat64()
	}
	for _, dtype := range []string{"BF16", "F16", "F32"} {
		b.Run(dtype, func(b *testing.B) {
			f, from, to, c := format(dtype), encode(dtype, x...), encode(dtype, y...), new(Comparer)
			b.SetBytes(int64(len(to)))
			for b.Loop() {
				c.Compare(f, from, f, to)
			}
		})
	}
}
