package checkout

import (
	"os"
	"path/filepath"
	"testing"
)

func TestWindowsWaysToReplaceALink(t *testing.T) {
	for _, replace := range []func(temp, link string) error{replaceFolderLink, replaceInTwoSteps} {
		dir := t.TempDir()
		temp, link := filepath.Join(dir, "temp"), filepath.Join(dir, "link")
		if os.Symlink("old", link) != nil {
			t.Skip("no symbolic links")
		}
		want := func(target string) {
			t.Helper()
			got, _ := os.Readlink(link)
			if entries, _ := os.ReadDir(dir); got != target || len(entries) != 1 {
				t.Fatalf("the link points to %q among %v, want %q alone", got, entries, target)
			}
		}
		if replace(temp, link) == nil {
			t.Fatal("a missing link replaced the old one")
		}
		want("old")
		if err := os.Symlink("new", temp); err != nil {
			t.Fatal(err)
		}
		if err := replace(temp, link); err != nil {
			t.Fatal(err)
		}
		want("new")
	}
}
