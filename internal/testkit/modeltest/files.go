package modeltest

import (
	"io/fs"
	"maps"
	"os"
	"testing"

	"mstore/merkle"
)

// Dir saves the model as BF16 in a new temporary folder.
func (m Model) Dir(t testing.TB) string {
	t.Helper()
	dir := t.TempDir()
	if err := m.Save(dir, "BF16"); err != nil {
		t.Fatal(err)
	}
	return dir
}

// Sums returns the SHA-256 of every file under dir, by path.
func Sums(dir string) (map[string]merkle.ID, error) {
	sums, files := map[string]merkle.ID{}, os.DirFS(dir)
	return sums, fs.WalkDir(files, ".", func(path string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return err
		}
		data, err := fs.ReadFile(files, path)
		sums[path] = merkle.Sum(data)
		return err
	})
}

// WantSame fails the test unless both folders have the same files with the same bytes.
func WantSame(t testing.TB, got, want string) {
	t.Helper()
	a, errA := Sums(got)
	b, errB := Sums(want)
	if errA != nil || errB != nil || !maps.Equal(a, b) {
		t.Fatalf("%s has %v (%v), and %s has %v (%v)", got, a, errA, want, b, errB)
	}
}
