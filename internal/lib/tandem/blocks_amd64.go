//go:build !noasm

package tandem

import (
	"github.com/klauspost/cpuid/v2"
	"golang.org/x/sys/cpu"
)

func vectorKernels() (usable []kernel) {
	hasAVX512 := cpu.X86.HasAVX512F && cpu.X86.HasAVX512BW && cpu.X86.HasAVX512VL
	if hasAVX512 {
		usable = append(usable, kernel{least: 10, width: 16, run: runSixteen})
	}
	if cpuid.CPU.Supports(cpuid.SHA, cpuid.AVX) {
		usable = append(usable, kernel{least: 2, width: 2, run: runPair})
	}
	if hasAVX512 {
		usable = append(usable, kernel{least: 2, width: 8, run: runEight})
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

func runEight(states []state, n int) {
	var words [8 * 8]uint32
	var data [8]*byte
	byWord(states, words[:], data[:], func() { eightBlocks(&words, &data, n) })
}

func runSixteen(states []state, n int) {
	var words [8 * 16]uint32
	var data [16]*byte
	byWord(states, words[:], data[:], func() { sixteenBlocks(&words, &data, n) })
}

// byWord lays the states out for a vector kernel, with the same word of all lanes side by side, and takes them back after run.
func byWord(states []state, words []uint32, data []*byte, run func()) {
	for lane := range data {
		s := &states[lane%len(states)] // a spare lane repeats another's work
		data[lane] = &s.data[0]
		for i, word := range s.words {
			words[i*len(data)+lane] = word
		}
	}
	run()
	for lane := range states {
		for i := range states[lane].words {
			states[lane].words[i] = words[i*len(data)+lane]
		}
	}
}
