// Package shell runs a user's command line in the system's shell.
package shell

import (
	"context"
	"os/exec"
	"syscall"
)

// Command returns the command that gives line, unchanged, to cmd.exe.
func Command(ctx context.Context, line string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "cmd")
	// cmd.exe does not undo the quoting that Go gives arguments. With /S it strips
	// the outer pair of quotes and nothing else, and with /D it runs no AutoRun command.
	cmd.SysProcAttr = &syscall.SysProcAttr{CmdLine: `cmd /D /S /C "` + line + `"`}
	return cmd
}
