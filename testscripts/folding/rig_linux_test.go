// Package folding tests checkouts onto disks that take two names for one, which it mounts with FUSE.
package folding

import (
	"testing"

	"mstore/internal/testkit/checkouttest"
	"mstore/internal/testkit/modeltest"
)

func TestMain(m *testing.M) { modeltest.Main(m) }

type files = checkouttest.Files
