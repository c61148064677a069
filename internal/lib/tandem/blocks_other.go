//go:build !amd64 || noasm

package tandem

func vectorKernels() []kernel { return nil }
