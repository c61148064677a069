package main

import (
	"time"

	"github.com/spf13/pflag"

	"mstore/internal/lib/fault"
	"mstore/store"
	"mstore/sync"
)

// upstreamFlags make serve a cache.
type upstreamFlags struct {
	url, tokenFile, caFile, refresh, size string
	private                               []string
}

func (f *upstreamFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.url, "upstream", "", "fetch what the store lacks from the Hugging Face hub or mstore server at this `URL`")
	flags.StringVar(&f.refresh, "upstream-refresh", "", "look a branch or tag up again after this `time` (default 1m)")
	flags.StringVar(&f.size, "upstream-size", "", "evict the least used fetched versions when their files exceed this `size`")
	flags.StringArrayVar(&f.private, "upstream-private", nil, "fetch the models that match this `glob` with the upstream's token, also if they are gated or private")
	flags.StringVar(&f.tokenFile, "upstream-token-file", "", "the `file` with the upstream's token")
	flags.StringVar(&f.caFile, "upstream-ca-file", "", "also trust the CA in this PEM `file` for the upstream")
}

// options returns nil for no upstream.
func (f *upstreamFlags) options() (_ *sync.UpstreamOptions, err error) {
	if f.url == "" {
		if f.tokenFile+f.caFile+f.refresh+f.size != "" || len(f.private) > 0 {
			err = fault.WithHint(fault.Errorf(store.ErrUsage, "the flags that start with --upstream- need an upstream"), "give --upstream URL")
		}
		return nil, err
	}
	opts := &sync.UpstreamOptions{URL: f.url, Private: f.private}
	if opts.Refresh, err = parseAge("upstream-refresh", f.refresh); err != nil {
		return nil, err
	} else if f.refresh != "" {
		opts.Refresh = max(opts.Refresh, time.Nanosecond) // zero would stand for the default
	}
	if opts.MaxBytes, err = parseSize("upstream-size", f.size); err != nil {
		return nil, err
	}
	if opts.Token, err = readToken(f.tokenFile); err != nil {
		return nil, err
	}
	opts.RootCAs, err = readCAs(f.caFile)
	return opts, err
}
