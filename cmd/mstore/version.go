package main

import (
	"context"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"mstore/internal/net/wire"
	"mstore/internal/repo"
	"mstore/merkle"
)

// release is set by the linker in a build from the Makefile.
var release string

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); release == "" && ok {
		return info.Main.Version
	}
	return release
}

func (a *app) version() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version of mstore, and of its formats",
		Args:  takes(0, 0),
		RunE: a.run(func(context.Context, []string) error {
			v := struct {
				Version  string `json:"version"`
				Go       string `json:"go"`
				Platform string `json:"platform"`
				Scheme   int    `json:"scheme"`
				Format   int    `json:"format"`
				Protocol int    `json:"protocol"`
			}{buildVersion(), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH, merkle.NewestScheme, repo.FormatVersion, wire.Version}
			return result(a, v, []string{v.Version}, func() {
				a.printf("mstore %s (%s, %s)", v.Version, v.Go, v.Platform)
				a.printf("tree scheme %d, store format %d, sync protocol %d", v.Scheme, v.Format, v.Protocol)
			})
		}),
	}
}
