//go:build !unix

package main

// onSystemDiskUnder is false where a path on an absent disk is an error.
func onSystemDiskUnder(_, _ string) bool { return false }
