// Package testscripts tests the command line from end to end. The commands that
// scripts may use beyond testscript's own are in internal/scripttest.
package testscripts

import (
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"mstore/internal/scripttest"
)

func TestMain(m *testing.M) { scripttest.Main(m) }

func TestScripts(t *testing.T) { scripttest.Run(t, "*.txtar", testscript.Params{}) }
