//go:build interop

// Package interop tests mstore against outside programs. `make interop` installs them.
package interop

import (
	"testing"

	"mstore/internal/testkit/clitest"
)

func TestMain(m *testing.M) { clitest.Main(m) }
