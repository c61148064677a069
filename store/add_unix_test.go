//go:build linux || darwin

package store_test

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"mstore/internal/lib/fault"
	"mstore/store"
)

func TestAddOfAnUnreadableFile(t *testing.T) {
	b := newAddBench(t)
	odd := filepath.Join(b.model, "odd")
	for words, create := range map[string]func() error{
		"cannot be followed": func() error { return os.Symlink("nowhere", odd) },
		"loops back":         func() error { return os.Symlink(".", odd) },
		"is a pipe":          func() error { return syscall.Mkfifo(odd, 0o666) },
		"permission denied":  func() error { return os.WriteFile(odd, []byte("x"), 0) },
	} {
		b.check(create())
		if words != "permission denied" || os.Geteuid() != 0 { // root reads anything
			_, err := b.Add(t.Context(), b.model, "m:new", store.AddOptions{})
			b.wantRefused(err, odd, words)
			if fault.Hint(err) == "" {
				t.Errorf("%s: no next step", words)
			}
		}
		b.check(os.Remove(odd))
	}
	b.wantAddable()
}

// The last file turns into a folder after it has been listed, so that reading it fails, also for root.
func TestAddWhenAReadFails(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // so that files are read one by one
	b := newAddBench(t)
	last := filepath.Join(b.model, "zzz")
	b.check(os.WriteFile(last, []byte("x"), 0o666))
	_, err := b.Add(t.Context(), b.model, "m:new", b.midway(func() error { return errors.Join(os.Remove(last), os.Mkdir(last, fs.ModePerm)) }))
	b.wantRefused(err, "cannot read "+last)
	b.wantAddable()
}

// limitFileSize stands in for a full disk. The limit holds for the whole process.
func limitFileSize(t *testing.T, size uint64, during func()) {
	var old syscall.Rlimit
	if err := errors.Join(syscall.Getrlimit(syscall.RLIMIT_FSIZE, &old), syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: size, Max: old.Max})); err != nil {
		t.Fatal(err)
	}
	defer func() {
		if err := syscall.Setrlimit(syscall.RLIMIT_FSIZE, &old); err != nil {
			t.Fatal(err)
		}
	}()
	during()
}

func TestAddAndReleaseOnAFullDisk(t *testing.T) {
	// In this process the limit would also hit the log that go test keeps.
	if os.Getenv("MSTORE_TEST_CHILD") == "" {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), "MSTORE_TEST_CHILD=1")
		if out, err := child.CombinedOutput(); err != nil || !bytes.Contains(out, []byte("--- PASS")) {
			t.Fatalf("%v\n%s", err, out)
		}
		return
	}
	b := newAddBench(t)
	var err error
	for _, size := range []uint64{0, 300_000} {
		limitFileSize(t, size, func() { _, err = b.Add(t.Context(), b.model, "m:new", store.AddOptions{}) })
		b.wantRefused(err, b.dir)
		if !errors.Is(err, syscall.EFBIG) {
			t.Errorf("with room for %d bytes, the cause is lost: %v", size, err)
		}
	}
	b.wantAddable()

	v, err := b.Version(t.Context(), "m")
	b.check(err)
	dist := t.TempDir()
	limitFileSize(t, 300_000, func() { _, err = v.Release(dist, store.ReleaseOptions{}) })
	if left, _ := os.ReadDir(dist); !errors.Is(err, syscall.EFBIG) || len(left) > 0 {
		t.Errorf("the release gave %v, and left %v", err, left)
	}
}
