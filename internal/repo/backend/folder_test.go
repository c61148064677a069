package backend

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

func TestFolderContract(t *testing.T) {
	testContract(t, NewFolder(filepath.Join(t.TempDir(), "new", "store")))
}

func testContract(t *testing.T, b Backend) {
	ctx := t.Context()
	if infos, err := b.List(ctx, "a"); err != nil || len(infos) > 0 {
		t.Errorf("a missing folder lists as %v, %v", infos, err)
	}
	u, err := b.Create(ctx, "a/b/file")
	if err != nil {
		t.Fatal(err)
	}
	_, _ = u.Write([]byte("first"))
	if _, err := b.ReadAll(ctx, "a/b/file"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("an unpublished file reads with %v", err)
	}
	if err := u.Publish(); err != nil {
		t.Fatal(err)
	}
	u.Abort()
	if err := Put(ctx, b, "a/b/file", []byte("second")); !errors.Is(err, fs.ErrExist) {
		t.Errorf("a taken name gives %v", err)
	}
	p := make([]byte, 3)
	if err := b.ReadAt(ctx, "a/b/file", p, 2); err != nil || string(p) != "rst" {
		t.Errorf("read %q, %v", p, err)
	}
	if err := b.ReadAt(ctx, "a/b/file", p, 3); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("a read past the end gives %v", err)
	}
	if infos, _ := b.List(ctx, "a/b"); !slices.Equal(infos, []Info{{Name: "file", Size: 5}}) {
		t.Errorf("listed %v", infos)
	}
	if infos, _ := b.List(ctx, TempDir); len(infos) > 0 {
		t.Errorf("%v is left behind", infos)
	}
	if err := errors.Join(b.Delete(ctx, "a/b/file"), b.Delete(ctx, "a/b/file")); err != nil {
		t.Error(err)
	}
}

func TestOneWriterWinsAName(t *testing.T) {
	dir := t.TempDir()
	// The second is the way of NFS, and the third that of a disk with no links.
	b := NewFolder(dir)
	for i, rename := range []func(from, to string) error{b.renameIfAbsent, linkIfAbsent, b.checkThenRename} {
		var wins atomic.Int32
		var racing sync.WaitGroup
		for j := range 8 {
			from := filepath.Join(dir, string(rune('a'+j)))
			if err := os.WriteFile(from, nil, 0o666); err != nil {
				t.Fatal(err)
			}
			racing.Go(func() {
				if err := rename(from, filepath.Join(dir, string(rune('0'+i)))); err == nil {
					wins.Add(1)
				} else if !errors.Is(err, fs.ErrExist) {
					t.Error(err)
				}
			})
		}
		racing.Wait()
		if wins.Load() != 1 {
			t.Errorf("%d writers won", wins.Load())
		}
	}
}

// After a failed fsync the kernel may drop the data and report the next as fine.
func TestAFailedSyncIsFinal(t *testing.T) {
	failed := false
	b := NewInterceptedFolder(t.TempDir(), func(s Step, do func() error) error {
		if s.Kind == StepSync && !failed {
			failed = true
			return syscall.EIO
		}
		return do()
	})
	u, err := b.Create(t.Context(), "file")
	if err != nil {
		t.Fatal(err)
	}
	defer u.Abort()
	if u.Flush() == nil || u.Publish() == nil {
		t.Error("a file was published after its fsync had failed")
	}
}

func TestTempStamp(t *testing.T) {
	if s := TempStamp(filepath.Base(TempName())); s.PID != os.Getpid() || s.Ended() || s.OlderThan(time.Hour) {
		t.Errorf("this process's file has the stamp %v", s)
	}
	if s := TempStamp("stray"); !s.OlderThan(time.Hour) {
		t.Errorf("a stray file has the stamp %v", s)
	}
}

func TestNoFolderOutlivesTheFirstFile(t *testing.T) {
	dir := t.TempDir()
	if err := Put(t.Context(), NewFolder(dir), "format", nil); err != nil {
		t.Fatal(err)
	}
	synced := false
	next := NewInterceptedFolder(dir, func(s Step, do func() error) error {
		synced = synced || s.Kind == StepSyncDir && s.Name == "."
		if s.Kind == StepMkdir && !synced {
			t.Errorf("%s is made before the top folder is synced", s.Name)
		}
		return do()
	})
	if err := Put(t.Context(), next, "claims/a", nil); err != nil {
		t.Fatal(err)
	}
}
