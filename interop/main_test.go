//go:build interop

// Package interop tests mstore against outside programs. `make interop` installs them.
package interop

import (
	"testing"

	"mstore/internal/testkit/scripttest"
)

func TestMain(m *testing.M) { scripttest.Main(m) }
