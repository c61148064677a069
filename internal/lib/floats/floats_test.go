package floats

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestGreatestBitsOfEveryLength(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 0))
	for i := range 5000 {
		// The values on either side would win if they were read.
		x := make([]float32, i%70+2)
		x[0], x[len(x)-1] = math.Float32frombits(math.MaxInt32), math.Float32frombits(math.MaxUint32)
		x = x[1 : len(x)-1]
		wantSigned, wantUnsigned := int32(math.MinInt32), uint32(0)
		for k := range x {
			bits := rng.Uint32()
			bits = [...]uint32{bits, bits >> 1, bits | 1<<31}[i%3]
			x[k] = math.Float32frombits(bits)
			wantSigned, wantUnsigned = max(wantSigned, int32(bits)), max(wantUnsigned, bits)
		}
		for _, find := range []func([]float32) (int32, uint32){GreatestBits, greatestPortable} {
			if signed, unsigned := find(x); signed != wantSigned || unsigned != wantUnsigned {
				t.Fatalf("%d values give %x and %x, want %x and %x", len(x), signed, unsigned, wantSigned, wantUnsigned)
			}
		}
	}
}

func TestRoundingTakesTiesToEven(t *testing.T) {
	x := []float32{1 + 0x1p-11, 1 + 3*0x1p-11, -0x1p-25, 3 * 0x1p-25, 0x1p-14 - 0x1p-26, 1 + 0x1p-8, -1 - 3*0x1p-8, 0x1p20, 1 + 3*0x1p-8}
	f16, bf16 := slices.Clone(x), slices.Clone(x)
	RoundToF16(f16)
	RoundToBF16(bf16)
	if want := append([]float32{1, 1 + 0x1p-9, 0, 0x1p-23, 0x1p-14}, x[5:]...); !slices.Equal(f16, want) {
		t.Errorf("F16: %v, want %v", f16, want)
	}
	if want := []float32{1, 1, x[2], x[3], 0x1p-14, 1, -1 - 0x1p-6, 0x1p20, 1 + 0x1p-6}; !slices.Equal(bf16, want) {
		t.Errorf("BF16: %v, want %v", bf16, want)
	}
}

func TestRoundingAgreesWithItsPortableTwin(t *testing.T) {
	rng := rand.New(rand.NewPCG(2, 0))
	x := make([]float32, 100003)
	for i := range x {
		x[i] = math.Float32frombits(rng.Uint32() & (math.MaxUint32 << rng.IntN(24)))
	}
	for _, twins := range [][2]func([]float32){{RoundToF16, roundToF16Portable}, {RoundToBF16, roundToBF16Portable}} {
		got, want := slices.Clone(x), slices.Clone(x)
		twins[0](got)
		twins[1](want)
		for i := range x {
			if math.Float32bits(got[i]) != math.Float32bits(want[i]) {
				t.Fatalf("%x is rounded to %x, want %x", x[i], got[i], want[i])
			}
		}
	}
}

func TestFromBF16OfEveryLength(t *testing.T) {
	src := make([]byte, 80)
	_, _ = rand.NewChaCha8([32]byte{}).Read(src)
	for n := range len(src) / 2 {
		dst := make([]float32, n+1)
		FromBF16(dst[:n], src)
		for i, x := range dst {
			want := uint32(src[2*i])<<16 | uint32(src[2*i+1])<<24
			if i == n {
				want = 0
			}
			if math.Float32bits(x) != want {
				t.Fatalf("value %d of %d is %x, want the bits %x", i, n, x, want)
			}
		}
	}
}
