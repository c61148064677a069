// Package testscripts tests the command line from end to end. The commands that
// scripts may use beyond testscript's own are in internal/testkit/scripttest.
package testscripts

import (
	"path/filepath"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"mstore/internal/testkit/clitest"
	"mstore/internal/testkit/scripttest"
)

func TestMain(m *testing.M) { clitest.Main(m) }

func TestScripts(t *testing.T) {
	scripttest.Run(t, "*.txtar", testscript.Params{Setup: func(env *testscript.Env) error {
		frozen, err := filepath.Abs("frozen")
		env.Setenv("FROZEN", frozen)
		return err
	}})
}
