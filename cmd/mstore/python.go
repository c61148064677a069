package main

import (
	"context"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"mstore/internal/bridge"
	"mstore/internal/lib/fault"
	"mstore/internal/net/address"
	"mstore/store"
	"mstore/sync"
)

func (a *app) servePython() *cobra.Command {
	return &cobra.Command{
		Use:    "serve-python [SOCKET]",
		Short:  "Answer the Python package on standard input and output, as its child process",
		Hidden: true,
		Args:   takes(0, 1),
		RunE: a.run(func(ctx context.Context, args []string) error {
			// These reach a whole group of processes. The parent may answer them with a last save.
			signal.Ignore(os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
			opts := bridge.Options{In: os.Stdin, Out: os.Stdout, OpenRemote: openForPython, Explain: explainForPython}
			if len(args) > 0 {
				fd, err := strconv.ParseUint(args[0], 10, 31)
				if err != nil {
					return fault.Errorf(store.ErrUsage, "%q is not the number of a descriptor", args[0])
				}
				opts.Descriptors = os.NewFile(uintptr(fd), "socket")
			}
			return bridge.Serve(whileParentLives(ctx), opts)
		}),
	}
}

// whileParentLives covers a fork of the parent that keeps standard input open.
func whileParentLives(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancel(ctx)
	parent := os.Getppid()
	go func() {
		defer cancel()
		for os.Getppid() == parent {
			time.Sleep(500 * time.Millisecond)
		}
	}()
	return ctx
}

func openForPython(named address.Named) (*sync.Remote, error) {
	saved, err := lookUpRemote(named.Location)
	if err != nil {
		return nil, err
	}
	opts, err := (&remoteFlags{Named: named}).options(saved)
	if err != nil {
		return nil, err
	}
	return sync.Open(saved.Location, opts)
}

func explainForPython(err error) any {
	f := classify(err)
	if own := fault.Hint(err); own != "" {
		f.Hint = own
	}
	return f
}
