//go:build !noasm

package tandem

import (
	"github.com/klauspost/cpuid/v2"
	"golang.org/x/sys/cpu"
)

func vectorKernels() (usable []kernel) {
	if cpuid.CPU.Supports(cpuid.SHA, cpuid.AVX) {
		usable = append(usable, kernel{2, runPair})
	}
	if x := &cpu.X86; x.HasAVX512F && x.HasAVX512BW && x.HasAVX512VL {
		usable = append(usable, kernel{8, runOctet})
	}
	return usable
}

// pairOrder gives the words as the SHA instructions want them: F, E, B, A, then H, G, D, C.
var pairOrder = [8]int{5, 4, 1, 0, 7, 6, 3, 2}

func runPair(states []state, n int) {
	var x, y [8]uint32
	a, b := &states[0], &states[1]
	for i, word := range pairOrder {
		x[i], y[i] = a.words[word], b.words[word]
	}
	pairBlocks(&x, &y, &a.data[0], &b.data[0], n)
	for i, word := range pairOrder {
		a.words[word], b.words[word] = x[i], y[i]
	}
}

func runOctet(states []state, n int) {
	var byWord [8][8]uint32
	var data [8]*byte
	for lane := range data {
		s := &states[lane%len(states)] // a spare lane repeats another's work
		data[lane] = &s.data[0]
		for i, word := range s.words {
			byWord[i][lane] = word
		}
	}
	octetBlocks(&byWord, &data, n)
	for lane := range states {
		for i := range byWord {
			states[lane].words[i] = byWord[i][lane]
		}
	}
}
