//go:build interop

package interop

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"mstore/internal/testkit/clitest"
)

func TestTransformersLoadsFromAMount(t *testing.T) {
	u, dir := newHubUser(t, "HF_HUB_OFFLINE=1"), t.TempDir()
	store, base, tuned := filepath.Join(dir, "store"), filepath.Join(dir, "base"), filepath.Join(dir, "tuned")
	u.store("add", "--store", store, "load_model.py", "first")
	mount := clitest.StartMount(t, store, filepath.Join(dir, "mount"))
	u.client("make", base, tuned)
	alone := u.store("add", "--store", store, base, "team/model:base")
	if added := u.store("add", "--store", store, tuned, "team/model:tuned"); added.StoredBytes > alone.StoredBytes*2/3 {
		t.Fatalf("the fine-tune takes %d bytes, so it is no delta", added.StoredBytes)
	}
	model := filepath.Join(mount.Dir, "team", "model")
	load := u.command("python", "load_model.py")
	load.Stdin, load.Stderr = strings.NewReader(strings.Join([]string{tuned, model + "/tuned", base, model + "/base"}, "\n")), t.Output()
	out, err := load.Output()
	var logits []string
	for line := range strings.Lines(string(out)) {
		logits = append(logits, strings.Fields(line)[0])
	}
	if err != nil || len(logits) != 4 || logits[0] != logits[1] || logits[2] != logits[3] || logits[0] == logits[2] {
		t.Errorf("want two pairs of equal logits, got %q, %v", logits, err)
	}
	mount.Stop(t, os.Interrupt)
}
