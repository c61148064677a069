// Package scripttest runs testscript files against a freshly built mstore, with
// a few commands for making models and checking results.
package scripttest

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

// Main builds mstore as this test binary was built, puts it on the PATH, and
// runs the tests. Their user's folders are empty ones.
func Main(m *testing.M) {
	dir, err := os.MkdirTemp("", "mstore-bin-")
	code := 1
	if err == nil {
		build := exec.Command("go", append(append([]string{"build", "-o", dir}, buildFlags()...), "mstore/cmd/mstore")...)
		build.Stderr = os.Stderr
		err = build.Run()
	}
	if err == nil {
		err = os.Setenv("PATH", dir+string(filepath.ListSeparator)+os.Getenv("PATH"))
	}
	if err == nil {
		code = m.Run()
	} else {
		fmt.Fprintln(os.Stderr, "build mstore:", err)
	}
	_ = os.RemoveAll(dir)
	os.Exit(code)
}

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
