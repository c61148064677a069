// Command mstore is a content-addressed model store with delta sync.
//
// Each command has a file, and parses its arguments, calls the library and prints.
package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"os/user"
	"syscall"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/adrg/xdg"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second Ctrl-C kills
	_, _ = memlimit.Set()        // in a container, collect garbage before its limit is reached
	findHome()
	a := newApp()
	cmd, err := a.command().ExecuteContextC(ctx)
	a.progress.Clear()
	err = a.close(err)
	if err == nil {
		return
	}
	if errors.Is(err, errDiffers) {
		os.Exit(exitDiffers)
	}
	if !a.started {
		a.json = asksForJSON(cmd, os.Args[1:])
	}
	f := a.explain(cmd, err)
	if ctx.Err() != nil {
		f = failure{Kind: "interrupted", Message: "interrupted", exitCode: exitInterrupted}
	}
	a.printFailure(f)
	os.Exit(f.exitCode)
}

// findHome sets HOME where a service has none, so that it finds the same store and
// remotes as its user does, and makes none in /.
func findHome() {
	if _, err := os.UserHomeDir(); err == nil {
		return
	}
	u, err := user.Current()
	if err != nil {
		return
	}
	if err := os.Setenv("HOME", u.HomeDir); err == nil {
		xdg.Reload()
	}
}
