package scan

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"mstore/internal/chunk"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/testkit/modeltest"
	"mstore/merkle"
)

func putInput(t *testing.T, dir, name string, data []byte) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, data, 0o666); err != nil {
		t.Fatal(err)
	}
	return path
}

func scanPath(t *testing.T, path string, opts ListOptions, visit Visitor) (*Scanned, error) {
	l, err := List(t.Context(), path, opts)
	if err != nil {
		return nil, err
	}
	return l.Scan(t.Context(), visit, work.Progress(nil).Start("", 0))
}

func mustScan(t *testing.T, path string, visit Visitor) *Scanned {
	t.Helper()
	scanned, err := scanPath(t, path, ListOptions{}, visit)
	if err != nil {
		t.Fatal(err)
	}
	return scanned
}

// These are in docs/tree.md. If one changes, so have stored roots.
func TestSchemeVectors(t *testing.T) {
	dir := t.TempDir()
	tensor := "\x35\x00\x00\x00\x00\x00\x00\x00" + `{"w":{"dtype":"U8","shape":[4],"data_offsets":[0,4]}}abcd`
	for path, want := range map[string]string{
		putInput(t, dir, "a.txt", []byte("abc")):          "cf0972307db9766b8b142be32258e34138f7ace7b146dd106bad03c7c895dba2",
		putInput(t, dir, "m.safetensors", []byte(tensor)): "4956a7db1d8cb4bbe662f48e3d2967154d762a487ab521e24a464c0d21d6b2f3",
	} {
		if got := mustScan(t, path, Visitor{}).Root; got.String() != want {
			t.Errorf("%s has the root %s, want %s", path, got, want)
		}
	}
}

func TestCutPoints(t *testing.T) {
	hashes := func(n int) (data []byte) {
		for i := range n {
			sum := merkle.Sum(fmt.Append(nil, i))
			data = append(data, sum[:]...)
		}
		return data
	}
	for name, c := range map[string]struct {
		data []byte
		want []int
	}{
		"docs":     {hashes(32768), []int{142225, 191862, 156455, 167172, 240626, 150236}},
		"early":    {hashes(131072)[1<<21:], []int{139206, 83660, 227067, 196142, 184344, 177511, 147182, 136041, 137625, 138791, 81675, 139084, 111175, 131324, 66325}},
		"least":    {hashes(1024), []int{32768}},
		"constant": {bytes.Repeat([]byte{'a'}, 1<<20+5), []int{524288, 524288, 5}},
		"empty":    {nil, nil},
	} {
		var got []int
		for _, chunk := range mustScan(t, putInput(t, t.TempDir(), "plain", c.data), Visitor{}).Files[0].Chunks() {
			got = append(got, chunk.Size)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: cut into %v, want %v", name, got, c.want)
		}
	}
}

func TestRootAndOrderDoNotDependOnThreads(t *testing.T) {
	dir := modeltest.New(1, 3, 600).Dir(t)
	noise := make([]byte, 1<<20)
	for i := range 6 {
		_, _ = rand.NewChaCha8([32]byte{byte(i)}).Read(noise)
		putInput(t, dir, fmt.Sprint("sub/plain", i), noise[:len(noise)>>i])
	}
	want, err := modeltest.Sums(dir)
	if err != nil {
		t.Fatal(err)
	}
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	roots := map[merkle.ID]bool{}
	for _, threads := range []int{1, 2, 7, 32} {
		runtime.GOMAXPROCS(threads)
		var mu sync.Mutex
		seen := map[string][]byte{}
		scanned := mustScan(t, dir, Visitor{InOrder: func(p *Piece) {
			mu.Lock()
			defer mu.Unlock()
			seen[p.File] = append(seen[p.File], p.Data...)
		}})
		roots[scanned.Root] = true
		for _, f := range scanned.Files {
			if f.SHA256 != want[f.Path] || merkle.Sum(seen[f.Path]) != want[f.Path] {
				t.Errorf("%d threads: %s has the wrong hash, or came out of order", threads, f.Path)
			}
		}
	}
	if len(roots) != 1 {
		t.Errorf("%d different roots", len(roots))
	}
}

func TestFileThatChangesFailsTheScan(t *testing.T) {
	data := modeltest.New(1, 12, 100).Safetensors("BF16")
	write := func(flag int, data []byte) func(string) error {
		return func(path string) error {
			file, err := os.OpenFile(path, os.O_WRONLY|flag, 0)
			if err == nil {
				defer file.Close()
				_, err = file.Write(data)
			}
			return err
		}
	}
	for name, change := range map[string]func(path string) error{
		"grows":     write(os.O_APPEND, []byte("more")),
		"shrinks":   func(path string) error { return os.Truncate(path, int64(len(data)/2)) },
		"rewritten": write(0, data[:len(data)/2]),
		"removed":   os.Remove,
		"replaced": func(path string) error {
			return os.Rename(putInput(t, t.TempDir(), "new", data), path)
		},
	} {
		// Once while it is being read, and once after that, while a later file is.
		for _, during := range []string{"a.safetensors", "z.safetensors"} {
			dir, long := t.TempDir(), time.Now().Add(-time.Hour)
			path := putInput(t, dir, "a.safetensors", data)
			putInput(t, dir, "z.safetensors", data)
			if err := os.Chtimes(path, long, long); err != nil {
				t.Fatal(err)
			}
			once := sync.OnceValue(func() error { return change(path) })
			_, err := scanPath(t, dir, ListOptions{}, Visitor{Piece: func(_ *chunk.Scratch, p *Piece) error {
				if p.File == during {
					return once()
				}
				return nil
			}})
			if err == nil || !strings.Contains(err.Error(), path) || fault.Hint(err) == "" {
				t.Errorf("%s during %s: got %v", name, during, err)
			}
		}
	}
}

func TestListLeavesOut(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"keep", "sub/keep", ".git/HEAD", "sub/.cache/huggingface/x", "store/pack", "SUMS", "skipped", "x.log"} {
		putInput(t, dir, name, []byte(name))
	}
	sums, err := os.Stat(filepath.Join(dir, "SUMS"))
	if err != nil {
		t.Fatal(err)
	}
	l, err := List(t.Context(), dir, ListOptions{
		Filter: Filter{Exclude: []string{"*.log"}}, Store: filepath.Join(dir, "store"), Beside: []os.FileInfo{sums},
		Skip: func(name string) string {
			return map[string]string{"skipped": "why", "sub": "only files are asked"}[name]
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	var names []string
	for _, in := range l.Inputs() {
		names = append(names, in.Name)
	}
	if !slices.Equal(names, []string{"keep", "sub/keep"}) || len(l.Notes) != 5 {
		t.Errorf("took %q, with the notes %q", names, l.Notes)
	}
}

func TestStoredInputsGiveTheSameRootAndBytes(t *testing.T) {
	dir := modeltest.New(1, 2, 600).Dir(t)
	l, err := List(t.Context(), dir, ListOptions{})
	if err != nil {
		t.Fatal(err)
	}
	hashed := NewHashed()
	v, err := hashed.Add(t.Context(), l, nil)
	if err != nil {
		t.Fatal(err)
	}
	inputs := InputsOf(hashed, v, nil)
	if l, err = ListInputs(t.Context(), "stored", inputs, ListOptions{}); err != nil {
		t.Fatal(err)
	}
	if again, err := l.Scan(t.Context(), Visitor{}, work.Progress(nil).Start("", 0)); err != nil || again.Root != v.Root {
		t.Fatalf("another root; error: %v", err)
	}
	want, _ := os.ReadFile(filepath.Join(dir, inputs[1].Name))
	at, err := inputs[1].OpenAt(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	rng := rand.New(rand.NewPCG(1, 0))
	for range 20 {
		offset, got := rng.IntN(len(want)), make([]byte, 1+rng.IntN(1<<20))
		n, err := at.ReadAt(got, int64(offset))
		if !bytes.Equal(got[:n], want[offset:min(len(want), offset+len(got))]) || (err == nil) != (n == len(got)) {
			t.Fatalf("%d bytes at %d: read %d, %v", len(got), offset, n, err)
		}
	}
}
