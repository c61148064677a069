package clitest

import (
	"bufio"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// A Mount is a running `mstore mount`.
type Mount struct {
	*exec.Cmd
	Dir    string
	stderr string // a file
}

// StartMount mounts a store on dir until the test ends at the latest. It skips the test where FUSE is not allowed.
func StartMount(t testing.TB, store, dir string) *Mount {
	t.Helper()
	m := &Mount{exec.Command("mstore", "mount", "-q", "--store", store, dir), dir, filepath.Join(t.TempDir(), "stderr")}
	stderr, err := os.Create(m.stderr)
	if err != nil {
		t.Fatal(err)
	}
	defer stderr.Close()
	m.Stderr = stderr
	stdout, err := m.StdoutPipe()
	if err == nil {
		err = m.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		m.Detach()
		_, _ = m.Process.Kill(), m.Wait()
	})
	if _, err := bufio.NewReader(stdout).ReadString('\n'); err != nil {
		if err = m.Wait(); strings.Contains(m.Said(), "cannot mount on") {
			t.Skip("this machine does not allow FUSE: ", m.Said())
		}
		t.Fatal(err, m.Said())
	}
	return m
}

// Said returns its standard error so far.
func (m *Mount) Said() string {
	data, _ := os.ReadFile(m.stderr)
	return string(data)
}

// Detach removes the mount, if it is there, whatever has become of its process.
func (m *Mount) Detach() {
	if err := syscall.Unmount(m.Dir, syscall.MNT_DETACH); errors.Is(err, syscall.EPERM) {
		_ = exec.Command("fusermount3", "-uz", m.Dir).Run()
	}
}

// Stop sends a signal, and demands exit code 0.
func (m *Mount) Stop(t testing.TB, signal os.Signal) {
	t.Helper()
	if err := m.Process.Signal(signal); err != nil {
		t.Fatal(err)
	}
	if err := m.Wait(); err != nil {
		t.Fatal(err, m.Said())
	}
}
