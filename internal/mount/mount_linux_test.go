package mount

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"mstore/internal/lib/fault"
	"mstore/internal/testkit/modeltest"
)

// mount hands the rig's tree to the kernel until the test ends, or skips the test.
func (r *rig) mount() string {
	ctx, stop := context.WithCancel(context.Background())
	dir, mounted, ended := r.TempDir(), make(chan struct{}), make(chan error, 1)
	r.tree.opts.Mounted = func(string) error {
		close(mounted)
		return nil
	}
	go func(t *tree) { ended <- t.serve(ctx, dir) }(r.tree)
	select {
	case err := <-ended:
		stop()
		if errors.Is(err, errCannotMount) {
			r.Skip("this machine does not allow FUSE: ", err)
		}
		r.Fatal(err)
	case <-mounted:
	}
	r.Cleanup(func() {
		stop()
		r.check(<-ended)
	})
	return dir
}

// mapped reads a range through mmap, in another process. A Go process that faults
// on a page of its own mount can stop the threads that would bring it.
func mapped(path string, start, end int64) ([]byte, error) {
	cmd := exec.Command(os.Args[0], "-test.run=^TestMappingProcess$")
	cmd.Env = append(os.Environ(), fmt.Sprintf("MSTORE_TEST_MAP=%d %d %q", start, end, path))
	return cmd.Output()
}

// TestMappingProcess is the other side of mapped.
func TestMappingProcess(t *testing.T) {
	var start, end int
	var path string
	if _, err := fmt.Sscanf(os.Getenv("MSTORE_TEST_MAP"), "%d %d %q", &start, &end, &path); err != nil {
		t.Skip("other tests start this one")
	}
	f, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	data, err := syscall.Mmap(int(f.Fd()), 0, end, syscall.PROT_READ, syscall.MAP_SHARED)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stdout.Write(bytes.Clone(data[start:])); err != nil {
		t.Fatal(err)
	}
	_ = os.Stdout.Close() // so that the verdict does not follow
}

func TestKernelSeesTheFiles(t *testing.T) {
	r := newRig(t)
	dir, added := r.mount(), base().Dir(t)
	r.check(os.Mkdir(filepath.Join(added, "bin"), 0o777))
	r.check(os.WriteFile(filepath.Join(added, "bin", "run"), nil, 0o777))
	version := filepath.Join(dir, "team", "m", "v1")
	if _, err := os.Stat(version); !errors.Is(err, os.ErrNotExist) {
		t.Fatal(err)
	}
	r.add(added, "team/m:v1")
	modeltest.WantSame(t, version, added)
	for name, want := range map[string]os.FileMode{"bin": os.ModeDir | 0o555, "bin/run": 0o555, weights: 0o444} {
		if info, err := os.Stat(filepath.Join(version, name)); err != nil || info.Mode() != want {
			t.Errorf("%s: %v, %v", name, info, err)
		}
	}
	for _, err := range []error{
		os.WriteFile(filepath.Join(version, weights), nil, 0o666), os.Remove(filepath.Join(version, weights)), os.Mkdir(filepath.Join(dir, "new"), 0o777),
	} {
		if !errors.Is(err, syscall.EROFS) {
			t.Errorf("a change gave %v", err)
		}
	}
	tagged, errTagged := os.Stat(filepath.Join(version, weights))
	latest, errLatest := os.Stat(filepath.Join(dir, "team", "m", "latest", weights))
	if errTagged != nil || errLatest != nil || !os.SameFile(tagged, latest) {
		t.Errorf("two tags of a version do not share its file: %v, %v", errTagged, errLatest)
	}
	if _, err := prepare(dir, r.location); !errors.Is(err, fault.ErrConflict) || !strings.Contains(err.Error(), "busy") {
		t.Errorf("a second mount: %v", err)
	}
}

func TestPageCacheNeverMixesVersions(t *testing.T) {
	r := newRig(t)
	r.add(base().Dir(t), "m")
	path, old, moved := filepath.Join(r.mount(), "m", "latest", weights), base().Safetensors("BF16"), tuned().Safetensors("BF16")
	f, err := os.Open(path)
	r.check(err)
	defer f.Close()
	got := make([]byte, len(old))
	_, err = f.ReadAt(got[:len(old)/3], 0)
	r.check(err)

	folder, err := os.OpenRoot(filepath.Dir(path))
	r.check(err)
	defer folder.Close()

	r.add(tuned().Dir(t), "m") // a file of the same name and size
	if data, err := mapped(path, 0, int64(len(moved))); err != nil || !bytes.Equal(data, moved) {
		t.Errorf("the path does not give the new version: %v", err)
	}
	held, errHeld := folder.Stat(weights)
	opened, errOpened := f.Stat()
	if errHeld != nil || errOpened != nil || !os.SameFile(held, opened) {
		t.Errorf("the open folder has not kept its version: %v, %v", errHeld, errOpened)
	}
	r.remove("m")
	r.gc()
	if _, err := f.ReadAt(got, 0); err != nil || !bytes.Equal(got, old) {
		t.Errorf("the open file has not kept its version: %v", err)
	}
	if _, err := os.Stat(path); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the removed version's path: %v", err)
	}
}

func TestKernelPassesDamageOn(t *testing.T) {
	r := newRig(t)
	r.add(base().Dir(t), "m")
	r.damage()
	path, want := filepath.Join(r.mount(), "m", "latest", weights), base().Safetensors("BF16")
	got, err := os.ReadFile(path)
	if !errors.Is(err, syscall.EIO) || len(got) == 0 || !bytes.HasPrefix(want, got) {
		t.Errorf("read %d bytes, %v", len(got), err)
	}
	var exit *exec.ExitError
	if _, err := mapped(path, 0, int64(len(want))); !errors.As(err, &exit) || !bytes.Contains(exit.Stderr, []byte("SIGBUS")) {
		t.Errorf("a mapping of the damage gave %v", err)
	}
	const tail = 1 << 20
	if got, err := mapped(path, int64(len(want)-tail), int64(len(want))); err != nil || !bytes.Equal(got, want[len(want)-tail:]) {
		t.Errorf("the sound end of the file: %v", err)
	}
	if said := r.lines(); len(said) == 0 || !strings.Contains(said[0], "m/latest/"+weights) {
		t.Errorf("the user was told %q", said)
	}
}

func TestKernelReadsLittleMoreThanOneTensor(t *testing.T) {
	r := newRig(t)
	r.mount() // to skip early
	readOneTensor(r,
		tensorReader{"read", false, func(path string, start, end int64) []byte {
			f, err := os.Open(filepath.Join(r.mount(), path))
			r.check(err)
			defer f.Close()
			data := make([]byte, end-start)
			_, err = f.ReadAt(data, start)
			r.check(err)
			return data
		}},
		tensorReader{"mmap", false, func(path string, start, end int64) []byte {
			data, err := mapped(filepath.Join(r.mount(), path), start, end)
			r.check(err)
			return data
		}})
}

func TestMountPoints(t *testing.T) {
	dir := t.TempDir()
	at := func(name string) string { return filepath.Join(dir, name) }
	if err := errors.Join(os.Mkdir(at("store"), 0o777), os.WriteFile(at("file"), nil, 0o666), os.Symlink("store", at("link"))); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ dir, store, want string }{
		{at("new/folder"), at("store"), ""},
		{at("store2"), at("store"), ""},
		{at("store"), "s3://bucket", ""},
		{dir, "s3://bucket", "which a mount would hide"},
		{at("file"), at("store"), "must be a folder"},
		{at("link/packs"), at("store"), "must lie apart"},
		{at("store"), at("link/not/yet"), "must lie apart"},
	} {
		if _, err := prepare(c.dir, c.store); (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s for %s: got %v, want %q", c.dir, c.store, err, c.want)
		}
	}
}
