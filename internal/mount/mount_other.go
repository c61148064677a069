//go:build !linux

package mount

import (
	"context"
	"errors"

	"mstore/internal/lib/fault"
	"mstore/internal/repo"
)

// Run fails on this system.
func Run(context.Context, *repo.Repo, string, Options) error {
	return fault.WithHint(errors.New("mount works only on Linux"), "`mstore checkout` writes a version's files to a folder")
}
