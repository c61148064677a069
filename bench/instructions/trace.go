package main

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"strconv"
	"strings"
)

// readTrace returns a profile of each stretch from startCounting to stopCounting, on the
// thread that called them. qemu lists a block's instructions once, when it translates the
// block, and then logs a line with the thread and the block's address whenever it runs:
//
//	IN: main.f
//	0x0007fe40:  f94003e0  ldr      x0, [sp]
//	0x0007fe44:  14000002  b        #0x7fe50
//
//	Trace 0: 0x7f421c000200 [0000000001009331/000000000007fe40/00000001/00000200] main.f
func readTrace(trace io.Reader) (profiles []profile, err error) {
	type block struct {
		function     string
		length, runs int
	}
	var (
		blocks  = map[uint64]*block{}
		listed  *block
		counted []byte // how the lines of the counted thread start, or nil between jobs
	)
	lines := bufio.NewScanner(trace)
	lines.Buffer(make([]byte, 1<<16), 1<<16)
	for lines.Scan() {
		switch line := lines.Bytes(); {
		case bytes.HasPrefix(line, []byte("IN:")):
			listed = &block{function: strings.TrimSpace(string(line[len("IN:"):]))}
		case bytes.HasPrefix(line, []byte("0x")) && listed != nil:
			if listed.length++; listed.length == 1 {
				address, _, _ := strings.Cut(string(line), ":")
				pc, err := strconv.ParseUint(address, 0, 64)
				if err != nil {
					return nil, err
				}
				if blocks[pc] == nil {
					blocks[pc] = listed
				}
			}
		case bytes.HasSuffix(line, []byte("] main.startCounting")):
			counted = bytes.Clone(line[:bytes.IndexByte(line, ':')+1])
		case bytes.HasSuffix(line, []byte("] main.stopCounting")):
			p := profile{}
			for _, b := range blocks {
				if !isScheduler(b.function) {
					p[b.function] += float64(b.length * b.runs)
				}
				b.runs = 0
			}
			profiles, counted = append(profiles, p), nil
		case counted != nil && bytes.HasPrefix(line, counted):
			_, rest, _ := bytes.Cut(line, []byte("/"))
			address, _, _ := bytes.Cut(rest, []byte("/"))
			pc, err := strconv.ParseUint(string(address), 16, 64)
			if err != nil || blocks[pc] == nil {
				return nil, fmt.Errorf("no instructions are listed for %q", line)
			}
			blocks[pc].runs++
		}
	}
	return profiles, lines.Err()
}

// isScheduler reports whether a function is part of the runtime, other than those that copy, clear
// and compare. The runtime interrupts a job more often the slower qemu is, which would change the count.
func isScheduler(function string) bool {
	return strings.HasPrefix(function, "internal/runtime/") || strings.HasPrefix(function, "runtime.") && !strings.HasPrefix(function, "runtime.mem")
}
