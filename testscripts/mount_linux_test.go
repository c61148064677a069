package testscripts

import (
	"bytes"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"mstore/internal/testkit/clitest"
	"mstore/internal/testkit/modeltest"
)

// A mounted is a store with one version, m:v1, and a mount of it.
type mounted struct {
	*clitest.Mount
	t       *testing.T
	store   string
	weights []byte
}

func newMounted(t *testing.T) mounted {
	modeltest.OwnCache(t)
	model := modeltest.New(1, 1, 600)
	m := mounted{t: t, store: filepath.Join(t.TempDir(), "store"), weights: model.Safetensors("BF16")}
	m.run(0, "add", model.Dir(t), "m:v1")
	m.Mount = clitest.StartMount(t, m.store, filepath.Join(t.TempDir(), "new folder"))
	return m
}

// run demands an exit code, and returns all that was printed.
func (m mounted) run(code int, args ...string) string {
	m.t.Helper()
	cmd := exec.Command("mstore", append(args, "--store", m.store)...)
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != code {
		m.t.Fatalf("mstore %s: %v\n%s", args, err, out)
	}
	return string(out)
}

func (m mounted) open() *os.File {
	f, err := os.Open(filepath.Join(m.Dir, "m", "v1", "model.safetensors"))
	if err != nil {
		m.t.Fatal(err)
	}
	m.t.Cleanup(func() { _ = f.Close() })
	return f
}

func (m mounted) wantWeights(f *os.File) {
	m.t.Helper()
	if got, err := io.ReadAll(f); err != nil || !bytes.Equal(got, m.weights) {
		m.t.Fatalf("read %d bytes that are not the weights: %v\n%s", len(got), err, m.Said())
	}
}

func (m mounted) wantEmpty(dir string) {
	m.t.Helper()
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		m.t.Errorf("%s has %v, %v", dir, left, err)
	}
}

// await gives up only at the test's own deadline.
func await(done func() bool) {
	for !done() {
		time.Sleep(20 * time.Millisecond)
	}
}

func TestMountEndsCleanly(t *testing.T) {
	for name, stop := range map[string]func(mounted){
		"Ctrl-C":  func(m mounted) { m.Stop(m.t, os.Interrupt) },
		"SIGTERM": func(m mounted) { m.Stop(m.t, syscall.SIGTERM) },
		"umount": func(m mounted) {
			m.Detach()
			if err := m.Wait(); err != nil {
				m.t.Error(err)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMounted(t)
			f := m.open()
			m.wantWeights(f)
			_ = f.Close()
			stop(m)
			m.wantEmpty(m.Dir)
			m.wantEmpty(filepath.Join(m.store, "claims"))
		})
	}
}

func TestABusyMountServesItsOpenFilesToTheEnd(t *testing.T) {
	m := newMounted(t)
	if said := m.run(1, "mount", m.Dir); !strings.Contains(said, "is busy") {
		t.Errorf("a second mount said %q", said)
	}
	f := m.open()
	m.run(0, "rm", "m:v1")
	if said := m.run(0, "gc", "--unfinished"); !strings.Contains(said, "open in a mount") {
		t.Errorf("gc said %q", said)
	}
	if err := m.Process.Signal(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	await(func() bool { return strings.Contains(m.Said(), "busy") })
	m.wantEmpty(m.Dir)
	m.wantWeights(f)
	if err := errors.Join(f.Close(), m.Wait()); err != nil {
		t.Fatal(err)
	}
	m.run(0, "gc")
	m.wantEmpty(filepath.Join(m.store, "packs"))
}

func TestAKilledMountBlocksNothing(t *testing.T) {
	m := newMounted(t)
	m.open()
	m.run(0, "rm", "m:v1")
	_, _ = m.Process.Kill(), m.Wait()
	m.run(0, "gc")
	m.wantEmpty(filepath.Join(m.store, "packs"))
	m.wantEmpty(filepath.Join(m.store, "claims"))
	if said := m.run(1, "mount", m.Dir); !strings.Contains(said, "stale mount") || !strings.Contains(said, "fusermount3 -uz") {
		t.Errorf("a second mount said %q", said)
	}
	m.Detach()
	clitest.StartMount(t, m.store, m.Dir).Stop(t, os.Interrupt)
}
