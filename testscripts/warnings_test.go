package testscripts

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"mstore/internal/testkit/s3mock"
)

// Every command that writes a name must tell of a bucket on which two writers can lose one.
func TestEveryWriterWarnsOfIgnoredConditions(t *testing.T) {
	objects := s3mock.NewObjects(nil, 1000)
	bucket, remove := s3mock.Start(t).NewBucket(func(r *s3mock.Request) s3mock.Reply {
		r.Header.Del("If-None-Match")
		return objects.Answer(r)
	})
	defer remove()
	dir := t.TempDir()
	for _, variable := range []string{"HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME"} {
		t.Setenv(variable, dir)
	}
	t.Setenv("MSTORE_DIR", bucket+"/store")
	for _, name := range []string{"1", "2", "3"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(name), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	for _, c := range []struct {
		line     string
		warnings int
	}{
		{"add 1 m:1 --store local", 0},
		{"add 2 m:2 --store local", 0},
		{"save m:1 -o bundle --store local", 0},
		{"add 3 m:3", 1},
		{"tag m:3 m:4", 1},
		{"load bundle", 1},
		{"pull ./local m:1 m:2", 1},
		{"push " + bucket + "/other m:1 m:2 --store local", 1},
		{"rm m:4 -n", 0},
		{"rm m:4", 1},
		{"prune m --keep-last 1", 1},
		{"rm m:1 --remote " + bucket + "/other", 1},
	} {
		cmd := exec.CommandContext(t.Context(), "mstore", strings.Fields(c.line)...)
		cmd.Dir = dir
		said, err := cmd.CombinedOutput()
		if err != nil || strings.Count(string(said), "ignores conditional writes") != c.warnings {
			t.Errorf("mstore %s: want %d warnings, got %v:\n%s", c.line, c.warnings, err, said)
		}
	}
}
