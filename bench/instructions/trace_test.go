package main

import (
	"maps"
	"strings"
	"testing"
)

func TestTraceCountsOneThreadBetweenTheMarks(t *testing.T) {
	const f = ": 0x7f00 [00/0000000000001000/01/02] main.f\n"
	profiles, err := readTrace(strings.NewReader(
		"IN: main.f\n0x00001000:  f94003e0  ldr x0, [sp]\n0x00001004:  14000002  b #0x100c\n\n" +
			"Trace 1" + f +
			"Trace 1: 0x7f10 [00/0000000000002000/01/02] main.startCounting\n" +
			"Trace 1" + f + "Trace 10" + f + "Trace 1" + f + "Trace 1" + f +
			"IN: runtime.gosched_m\n0x00004000:  d65f03c0  ret\n\n" +
			"Trace 1: 0x7f30 [00/0000000000004000/01/02] runtime.gosched_m\n" +
			"Trace 1: 0x7f20 [00/0000000000003000/01/02] main.stopCounting\n" +
			"Trace 1" + f))
	if err != nil || len(profiles) != 1 || !maps.Equal(profiles[0], profile{"main.f": 6}) {
		t.Errorf("got %v, %v", profiles, err)
	}
}
