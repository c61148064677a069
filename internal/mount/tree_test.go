package mount

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"mstore/internal/lib/fault"
	"mstore/store"
)

func (r *rig) wantAbsent(paths ...string) {
	r.Helper()
	for _, path := range paths {
		if _, err := r.find(path); !errors.Is(err, fault.ErrNotFound) {
			r.Errorf("%s: got %v, want it not found", path, err)
		}
	}
}

func TestEveryVersionHasAFolder(t *testing.T) {
	r := newRig(t)
	r.wantList("") // the store does not exist yet
	untagged := r.addText("team", "untagged")
	hidden := r.addText("team:run", "hidden")
	r.addText("team:v2", "v2")
	r.addText("team/run:v1", "nested")
	r.addText("team2/Run", "other")
	r.addText("tea", "tea")
	r.addText("gone/m", "gone")
	r.addText("team/gone", "gone")
	r.remove("gone/m", "team/gone")

	r.wantList("", "tea", "team", "team2")
	r.wantList("tea", "latest")
	r.wantList("team", "@"+untagged, ":run", "v2", "latest", "run")
	r.wantList("team/run", "latest", "v1")
	r.wantList("team2", "Run")
	for path, text := range map[string]string{
		"team/@" + untagged: "untagged", "team/@" + hidden[:8]: "hidden", "team/:run": "hidden", "team/v2": "v2", "team/:v2": "v2",
		"team/latest": "v2", "team/run/v1": "nested", "team/run/latest": "nested", "team2/Run/latest": "other", "tea/latest": "tea",
	} {
		r.wantText(path+"/a", text)
	}
	r.wantAbsent("te", "gone", "team/gone", "team2/latest", "team2/run", "team/v3", "team/run/v2", "tea/@"+hidden, "team/@"+hidden[:7],
		".Trash", "team:v2", "team/:", "team/@", "team/v2@"+hidden, "team/\xff", "tea/latest/b")
}

func TestFoldersInsideAVersion(t *testing.T) {
	r := newRig(t)
	// In the order of paths, "d.txt" and "d-1" come before "d/", and "d0" right after it.
	files := map[string]string{"d.txt": "1", "d-1/x": "2", "d/e/f": "3", "d/e.x": "4", "d/100% é": "5", "d0": "6", "empty": ""}
	var many []string
	for i := range 600 { // more than one page of the tree
		many = append(many, fmt.Sprint(i))
		files["many/"+many[i]] = "same"
	}
	r.addFiles("m", files)
	r.wantList("m/latest", "d.txt", "d-1", "d", "d0", "empty", "many")
	r.wantList("m/latest/d", "e", "e.x", "100% é")
	r.wantList("m/latest/d/e", "f")
	r.wantList("m/latest/many", many...)
	for path, text := range files {
		r.wantText("m/latest/"+path, text)
	}
	r.wantAbsent("m/latest/d.", "m/latest/d/f", "m/latest/z", "m/latest/a")
}

func TestTwoVersionsNeverShareAnIdentity(t *testing.T) {
	r := newRig(t)
	r.addText("m:v1", "one")
	folder, file := r.entry("m/latest").identity(), r.entry("m/latest/a").identity()
	if r.entry("m/v1/a").identity() != file || r.entry("m/v1").identity() == folder {
		t.Error("two tags of a version should share their files, and not their folder")
	}
	old := r.entry("m/latest")
	r.addText("m:v2", "two")
	if r.entry("m/latest").identity() == folder || r.entry("m/latest/a").identity() == file {
		t.Error("a moved tag has kept its identity")
	}
	if e, err := r.tree.lookup(old, "a"); err != nil || e.identity() != file {
		t.Errorf("a folder that is held has followed its tag: %v", err)
	}
	_, err := r.other.Tag(t.Context(), "m:v1", "m", store.TagOptions{})
	r.check(err)
	r.wantText("m/latest/a", "one")
}

func TestADamagedLogFailsAlone(t *testing.T) {
	r := newRig(t)
	r.addText("good", "good")
	r.addText("bad", "bad")
	log := filepath.Join(r.location, "names", "@bad@", "00000001")
	r.check(os.Remove(log))
	r.check(os.WriteFile(log, []byte("scribbled"), 0o600))
	r.wantList("", "bad", "good")
	r.wantText("good/latest/a", "good")
	if _, err := r.find("bad/latest"); !errors.Is(err, fault.ErrCorrupt) {
		t.Errorf("got %v, want damage", err)
	}
}
