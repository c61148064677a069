package backend

import (
	"os"
	"path/filepath"
	"testing"
)

func TestAListingHasAFileOrItsSuccessor(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "old"), nil, 0o666); err != nil {
		t.Fatal(err)
	}
	f := NewInterceptedFolder(dir, func(s Step, do func() error) error {
		if err := do(); err != nil || s.Kind != StepList {
			return err
		}
		return os.Rename(filepath.Join(dir, "old"), filepath.Join(dir, "new"))
	})
	if infos, err := f.List(t.Context(), ""); err != nil || len(infos) != 1 || infos[0].Name != "new" {
		t.Errorf("the listing is %v, %v", infos, err)
	}
}
