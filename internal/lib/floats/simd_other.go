//go:build !amd64 || noasm

package floats

func greatest(x []float32) (signed int32, unsigned uint32) { return greatestPortable(x) }

func roundMostToBF16([]float32) (done int) { return 0 }

func roundMostToF16([]float32) (done int) { return 0 }

func mostFromBF16([]float32, []byte) (done int) { return 0 }
