package store_test

import (
	"testing"

	"mstore/internal/testkit/modeltest"
)

func TestMain(m *testing.M) { modeltest.Main(m) }
