package codec

import (
	"fmt"
	"testing"
)

func benchmark(b *testing.B, name string, c *Coder, e example) {
	payload, plain := c.Encode(nil, e.plain, e.base), make([]byte, len(e.plain.Data))
	b.Run(name+"/encode", func(b *testing.B) {
		b.SetBytes(int64(len(plain)))
		for b.Loop() {
			payload = c.Encode(payload[:0], e.plain, e.base)
		}
		b.ReportMetric(100*float64(len(payload))/float64(len(plain)), "%size")
	})
	b.Run(name+"/decode", func(b *testing.B) {
		b.SetBytes(int64(len(plain)))
		for b.Loop() {
			if err := c.Decode(plain, payload, e.base.Data); err != nil {
				b.Fatal(err)
			}
		}
	})
}

func BenchmarkChunk(b *testing.B) {
	for _, e := range examples(1 << 19) {
		for _, c := range newCoders() {
			benchmark(b, fmt.Sprint(e.name, "/", c.simd()), c, e)
		}
	}
}

func BenchmarkTiny(b *testing.B) {
	for _, n := range []int{8, 64, 256, 576, 2048} {
		plain, base := seeded(12).trained(BF16, n, 1e-3)
		benchmark(b, fmt.Sprint(n, " alone"), new(Coder), example{plain: plain})
		benchmark(b, fmt.Sprint(n, " tuned"), new(Coder), example{plain: plain, base: base})
	}
}
