//go:build interop

package interop

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"mstore/internal/testkit/modeltest"
	"mstore/store"
)

func TestImportOfARealCache(t *testing.T) {
	owner, base := newHubUser(t), modeltest.New(1, 2, 600)
	want := []store.Imported{
		owner.store("add", base.Dir(t), "team/model"),
		owner.store("add", base.Tune(1, 2e-4).Dir(t), "team/model-chat:v1"),
		owner.store("add", base.Tune(1, 2e-4).Tune(2, 2e-7).Dir(t), "team/model-chat"),
	}
	refs := []string{"team/model", "team/model-chat:v1", "team/model-chat"}
	endpoint, _ := owner.serve()
	const download = `from huggingface_hub import snapshot_download as get
get("team/model-chat"), get("team/model-chat", revision="v1"), print(get("team/model"))`
	for name, c := range map[string]struct {
		setting string
		links   bool
	}{
		"links":      {"HF_HUB_DISABLE_SYMLINKS=0", true},
		"copies":     {"HF_HUB_DISABLE_SYMLINKS=1", false},
		"old client": {"PYTHONPATH=" + os.Getenv("MSTORE_INTEROP_OLD_HUB"), true},
	} {
		t.Run(name, func(t *testing.T) {
			user := newHubUser(t, endpoint, c.setting, "HF_HUB_OFFLINE=0")
			snapshot := user.run("python", "-c", download)
			if _, err := os.Readlink(filepath.Join(snapshot, "config.json")); (err == nil) != c.links {
				t.Fatalf("the snapshot is not of the kind that was asked for: %v", err)
			}
			for _, isNew := range []bool{true, false} {
				var got store.ImportedCache
				err := json.Unmarshal([]byte(user.run("mstore", "import", "--hf-cache", "--json")), &got)
				if err != nil || len(got.Versions) != len(want) || len(got.Notes) > 0 {
					t.Fatalf("%+v: %v", got, err)
				}
				for i, v := range got.Versions {
					if v.Ref != refs[i] || v.Root != want[i].Root || v.New != isNew || v.StoredBytes > want[i].StoredBytes*101/100 {
						t.Errorf("%+v is not %s, %+v", v, refs[i], want[i])
					}
				}
			}
		})
	}
}
