// Command mstore is a content-addressed model store with delta sync.
//
// Each command has a file, and parses its arguments, calls the library and prints.
package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"os/user"
	"syscall"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/adrg/xdg"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/text"
	"mstore/merkle"
	"mstore/store"
)

const (
	exitFailure     = 1
	exitUsage       = 2
	exitNotFound    = 3
	exitDiffers     = 4
	exitInterrupted = 130
)

// errDiffers ends a command that has printed the differences itself.
var errDiffers = errors.New("differences found")

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second Ctrl-C kills
	_, _ = memlimit.Set()        // in a container, collect garbage before its limit is reached
	findHome()
	a := newApp()
	cmd, err := a.command().ExecuteContextC(ctx)
	a.progress.Clear()
	if err = a.close(err); err == nil {
		return
	}
	code, hint := explain(err)
	switch {
	case errors.Is(err, errDiffers):
		os.Exit(exitDiffers)
	case ctx.Err() != nil:
		fmt.Fprintln(os.Stderr, "mstore: interrupted")
		os.Exit(exitInterrupted)
	case !a.started || code == exitUsage:
		code, hint = exitUsage, "see `"+cmd.CommandPath()+" --help`"
	case code == exitNotFound && a.remoteUsed:
		hint += "; add --remote REMOTE for those of a remote"
	}
	fmt.Fprintln(os.Stderr, "mstore:", text.Lines(err.Error()))
	if own := fault.Hint(err); own != "" {
		hint = own
	}
	if hint != "" {
		fmt.Fprintln(os.Stderr, "hint:", text.Line(hint))
	}
	os.Exit(code)
}

// findHome sets HOME where a service has none, so that it finds the same store and
// remotes as its user does, and makes none in /.
func findHome() {
	if _, err := os.UserHomeDir(); err == nil {
		return
	}
	if u, err := user.Current(); err == nil && os.Setenv("HOME", u.HomeDir) == nil {
		xdg.Reload()
	}
}

// explain returns the exit code of an error, and a next step for one that has none of its own.
func explain(err error) (code int, hint string) {
	switch {
	case errors.Is(err, store.ErrUsage):
		return exitUsage, ""
	case errors.Is(err, store.ErrNotFound):
		return exitNotFound, "`mstore ls` lists the models, and `mstore ls NAME` a model's versions"
	case errors.Is(err, store.ErrCorrupt), errors.Is(err, merkle.ErrInvalid):
		return exitDiffers, "add or pull the version again from a good copy"
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT), errors.Is(err, syscall.EFBIG):
		return exitFailure, "free some space, then run the command again"
	case errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.EROFS):
		return exitFailure, "check the permissions, or choose another place"
	case errors.Is(err, store.ErrUnreachable):
		return exitFailure, "check the address and the network; running the command again resumes it"
	}
	return exitFailure, ""
}
