package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"

	"mstore/internal/lib/fault"
	"mstore/internal/serve"
	"mstore/store"
	"mstore/sync"
)

type serveOptions struct {
	sync.ServerOptions
	listen, tokenFile, readTokenFile, cert, key, memory string
	upstream                                            upstreamFlags
}

func (a *app) serve() *cobra.Command {
	var opts serveOptions
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Offer the store over HTTP",
		Long: `Offer the store over HTTP: to push and pull, to a browser, to ollama and oras,
and to Hugging Face clients whose HF_ENDPOINT is its URL. Other commands keep
working on the store meanwhile, and several servers may share one.

It listens on loopback unless told otherwise, and takes another address only with
a token or --allow-anonymous. /healthz and /metrics are for monitoring. The log is
JSON lines on standard error. Ctrl-C or SIGTERM lets requests in progress finish.

With --upstream it is a cache of a Hugging Face hub or of another mstore server:
what the store lacks is fetched once, checked and kept.

Connections, requests and caches share one budget of memory, --memory, and a
request waits until there is room for it. Only work on the whole store (verify,
gc and du, which run one at a time, and the web page's tasks) comes on top.`,
		Example: `  mstore serve
  mstore serve --listen :7733 --tokens tokens.json
  echo "hf_$(openssl rand -hex 32)" > write.token
  mstore serve --listen :7733 --token-file write.token --read-token-file read.token \
      --tls-cert server.crt --tls-key server.key
  mstore serve --store s3://models/store --read-only
  mstore serve --upstream https://huggingface.co --upstream-size 500GB`,
		Args: takes(0, 0),
		RunE: a.run(func(ctx context.Context, _ []string) error { return a.runServe(ctx, opts) }),
	}
	flags := cmd.Flags()
	flags.StringVar(&opts.listen, "listen", "127.0.0.1:7733", "the `address` to listen on; port 0 picks one")
	flags.StringVar(&opts.TokensFile, "tokens", "", "follow the named tokens in this `file`, which mstore token writes")
	flags.StringVar(&opts.tokenFile, "token-file", "", "the `file` with the token that allows reading and writing")
	flags.StringVar(&opts.readTokenFile, "read-token-file", "", "the `file` with a token that allows only reading")
	flags.BoolVar(&opts.ReadOnly, "read-only", false, "refuse every write")
	flags.BoolVar(&opts.AllowAnonymous, "allow-anonymous", false, "with no token, listen beyond loopback; with tokens but no --read-token-file, let anyone read")
	flags.StringVar(&opts.cert, "tls-cert", "", "serve HTTPS with the certificate in this PEM `file`")
	flags.StringVar(&opts.key, "tls-key", "", "the PEM `file` with the certificate's key")
	flags.StringVar(&opts.memory, "memory", "", "the budget of memory, a `size` of at least 1GiB (default 4GiB, or a container's limit if that is lower)")
	opts.upstream.register(flags)
	return cmd
}

// limitMemory returns the server's budget, and holds the garbage collector to it.
func limitMemory(flag string) (int64, error) {
	limit := debug.SetMemoryLimit(-1) // from GOMEMLIMIT or a container
	size := min(serve.DefaultMemory, limit)
	if flag != "" {
		var err error
		if size, err = parseSize("memory", flag); err != nil {
			return 0, err
		}
		if size < serve.MinMemory {
			return 0, fault.Errorf(store.ErrUsage, "--memory %s is too little: the least is 1GiB", flag)
		}
	}
	debug.SetMemoryLimit(min(size, limit))
	return size, nil
}

func (a *app) runServe(ctx context.Context, opts serveOptions) (err error) {
	if (opts.cert == "") != (opts.key == "") {
		return fault.Errorf(store.ErrUsage, "--tls-cert and --tls-key go together")
	}
	if _, _, err := net.SplitHostPort(opts.listen); err != nil {
		return fault.Errorf(store.ErrUsage, "--listen %q is not HOST:PORT or :PORT", opts.listen)
	}
	if opts.Memory, err = limitMemory(opts.memory); err != nil {
		return err
	}
	if opts.WriteToken, err = readToken(opts.tokenFile); err != nil {
		return err
	}
	if opts.ReadToken, err = readToken(opts.readTokenFile); err != nil {
		return err
	}
	if opts.Upstream, err = opts.upstream.options(); err != nil {
		return err
	}
	s, err := a.store(ctx)
	if err == nil && opts.ReadOnly && opts.Upstream == nil {
		err = a.checkNamed(ctx, s)
	}
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", opts.listen)
	if err != nil {
		return fault.WithHint(err, "choose another address with --listen; port 0 picks a free one")
	}
	defer listener.Close()
	url := "http://" + listener.Addr().String()
	if opts.cert != "" {
		cert, err := tls.LoadX509KeyPair(opts.cert, opts.key)
		if err != nil {
			return fmt.Errorf("%s and %s: %w", opts.cert, opts.key, err)
		}
		listener, url = tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{cert}}), "https://"+listener.Addr().String()
	}
	opts.Log = slog.New(slog.NewJSONHandler(os.Stderr, nil))
	server, err := sync.NewServer(ctx, s, listener, opts.ServerOptions)
	if err != nil {
		return err
	}
	err = result(a, struct {
		URL string `json:"url"`
	}{url}, []string{url}, func() { a.printf("serving %s at %s", a.storeLocation(), url) })
	if err != nil {
		return err
	}
	return server.Serve(ctx)
}
