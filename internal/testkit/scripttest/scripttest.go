// Package scripttest runs testscript files against the mstore on the PATH, with a few
// commands for making models and checking results. It is a module of its own, which keeps
// testscript out of what a user of the library downloads.
package scripttest

import (
	"maps"
	"path/filepath"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

// Run runs the scripts that match glob. Each has a home and a store of its own.
// p may bring more commands, and a Setup that runs after this package's.
func Run(t *testing.T, glob string, p testscript.Params) {
	var err error
	p.Files, err = filepath.Glob(glob)
	if err != nil || len(p.Files) == 0 {
		t.Fatalf("no script matches %s", glob)
	}
	setup := p.Setup
	p.Setup = func(env *testscript.Env) error {
		env.Setenv("HOME", filepath.Join(env.WorkDir, "home"))
		env.Setenv("MSTORE_DIR", filepath.Join(env.WorkDir, "store"))
		env.Setenv("AWS_EC2_METADATA_DISABLED", "true")
		env.Setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1") // so that no script can reach a real bucket
		env.Setenv("GORACE", "atexit_sleep_ms=0")
		if setup != nil {
			return setup(env)
		}
		return nil
	}
	all := commands()
	maps.Copy(all, p.Cmds)
	p.Cmds = all
	testscript.Run(t, p)
}
