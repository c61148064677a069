//go:build !linux

package checkout

import "os"

func preallocate(*os.File, int64)      {}
func startSync(*os.File, int64, int64) {}
