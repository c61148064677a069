//go:build !windows

// Package shell runs a user's command line in the system's shell.
package shell

import (
	"context"
	"os/exec"
)

// Command returns the command that gives line, unchanged, to sh.
func Command(ctx context.Context, line string) *exec.Cmd {
	return exec.CommandContext(ctx, "sh", "-c", line)
}
