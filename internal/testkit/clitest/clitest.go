// Package clitest gives tests a freshly built mstore on their PATH.
package clitest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"strings"
	"testing"
)

// Main builds mstore as this test binary was built, puts it on the PATH, and runs the tests.
func Main(m *testing.M) {
	dir, err := os.MkdirTemp("", "mstore-bin-")
	code := 1
	if err == nil {
		err = build(dir)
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

// build works in the root module, because a nested one does not require all that the command imports.
func build(dir string) error {
	list := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "mstore")
	list.Stderr = os.Stderr
	root, err := list.Output()
	if err != nil {
		return err
	}
	args := append([]string{"build", "-o", dir}, buildFlags()...)
	cmd := exec.Command("go", append(args, "./cmd/mstore")...)
	cmd.Dir, cmd.Stderr = strings.TrimSpace(string(root)), os.Stderr
	return cmd.Run()
}

// buildFlags returns the -race and -tags of the running binary.
func buildFlags() (flags []string) {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, s := range info.Settings {
			if s.Key == "-race" || s.Key == "-tags" {
				flags = append(flags, s.Key+"="+s.Value)
			}
		}
	}
	return flags
}
