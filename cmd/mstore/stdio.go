package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"mstore/internal/net/transport"
	"mstore/sync"
)

func (a *app) serveStdio() *cobra.Command {
	return &cobra.Command{
		Use:    transport.ServeCommand + " STORE",
		Short:  "Answer the sync protocol on standard input and output, as the far end of ssh",
		Hidden: true,
		Args:   takes(1, 1),
		RunE: a.run(func(ctx context.Context, args []string) error {
			// When the client goes, the chunks that have arrived must still be sealed.
			signal.Ignore(syscall.SIGPIPE, syscall.SIGHUP)
			return sync.ServeStream(ctx, args[0], os.Stdin, os.Stdout)
		}),
	}
}
