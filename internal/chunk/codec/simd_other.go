//go:build !(amd64 || arm64) || noasm

package codec

// Without kernels, every method leaves the whole job to the portable twin.

type workspace struct{}

const bestKernels = portable

func (simd) encodeSymbols(_ *symbolEncoder, _ []byte, _, at, _, _ int) int { return at }

func (simd) decodeSymbols(_ *symbolDecoder, _, _ []byte) (done, used int) { return 0, 0 }

func (simd) split(_ grid, _ *workspace, _, _ []byte, pos int, _, _ []byte) (done, end int) {
	return 0, pos
}

func (simd) join(_ grid, _ *workspace, _, _, _ []byte, pos int, _ []byte) (done, end int) {
	return 0, pos
}

func (simd) classify(_ grid, _, _ []byte) (done int) { return 0 }

func (simd) bandMasks(bands, []bandSet, []byte) (done int) { return 0 }

func (simd) locate([]uint32, []bandSet, []byte, *[rankedBands]int, []byte, int) (found int, ok bool) {
	return 0, false
}

func (simd) differences(_ int, _ []uint32, _, _ []byte, _ int) (done, found int) { return 0, 0 }

func (simd) convert(_, _ Chunk, _ int) (done int) { return 0 }
