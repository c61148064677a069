package codec

import "bytes"

// A sample is short runs of a float chunk, and the same runs of its base if it has one.
type sample struct {
	t        Type
	x, base  []byte
	n, total int // values in the sample and in the chunk
}

// takeSample copies the runs to bufs, unless the chunk is short enough to be its own sample.
func takeSample(bufs *[2][]byte, t Type, x, base []byte) sample {
	const run = 8
	size := t.Width()
	s := sample{t: t, x: x, base: base, n: len(x) / size, total: len(x) / size}
	if n := min(max(s.total/16, 1024), 4096) / run * run; s.total >= 2*n {
		s.n = n
		bufs[0] = appendRuns(bufs[0][:0], x, size, n/run, run)
		s.x = bufs[0]
		if base != nil {
			bufs[1] = appendRuns(bufs[1][:0], base, size, n/run, run)
			s.base = bufs[1]
		}
	}
	return s
}

// appendRuns appends runs of length units each, one from every equal part of data.
// Their places in the parts vary, so that they do not all fall in the same columns.
func appendRuns(dst, data []byte, unit, runs, length int) []byte {
	stride := len(data) / unit / runs
	for i := range runs {
		const golden = 0x9e3779b9
		offset := int(uint64(uint32(i)*golden) * uint64(stride-length+1) >> 32)
		run := data[(i*stride+offset)*unit:][:length*unit]
		// Copies of a fixed size need no call, so their cache misses overlap.
		for ; len(run) >= 16; run = run[16:] {
			dst = le.AppendUint64(le.AppendUint64(dst, le.Uint64(run)), le.Uint64(run[8:]))
		}
		if len(run) > 0 {
			dst = append(dst, run...)
		}
	}
	return dst
}

// looksPatterned reports whether x, which s samples, looks like something other than
// measured numbers: it has few distinct low bytes, or it repeats itself.
func (s sample) looksPatterned(x []byte) bool {
	const probe, reach = 16, 32 << 10
	if s.n < 64 {
		return false
	}
	var low counts
	n := min(s.n, 512)
	for i := range n {
		low[s.x[i*(s.n/n)*s.t.Width()]]++
	}
	// In noise, one pair of bytes in 256 is equal. Three times as many is no accident.
	var pairs uint32
	for _, k := range low {
		pairs += k * (k - 1)
	}
	if 256*int(pairs) > 3*n*(n-1) {
		return true
	}
	rest := x[len(x)/2:]
	return bytes.Contains(rest[probe:min(len(rest), reach)], rest[:probe])
}

// quantiles counts small numbers, such as exponents, to rank them.
type quantiles struct {
	counts [256]uint16
	n      int
}

func (s *quantiles) add(k int) {
	s.counts[uint8(k)]++
	s.n++
}

// quantile returns the smallest k that has more than num/den of the numbers at or below it.
func (s *quantiles) quantile(num, den int) int {
	skip := s.n * num / den
	for k, n := range &s.counts {
		skip -= int(n)
		if skip < 0 {
			return k
		}
	}
	return 0
}
