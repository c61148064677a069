package main

import (
	"os"
	"runtime/debug"
)

// keepHeapTight is for the commands that hold all of a store's tables. Go would let the heap grow to
// twice their size. They have no pointers, so collecting far more often costs little.
func keepHeapTight() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(5)
	}
}
