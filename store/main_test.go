package store_test

import (
	"testing"

	"mstore/internal/modeltest"
)

func TestMain(m *testing.M) { modeltest.Main(m) }
