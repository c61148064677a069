package folding

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/unicode/norm"

	"mstore/internal/repo"
	"mstore/store"
	"mstore/sync"
)

// A foldingCase is a disk, and two spellings that it takes for one.
type foldingCase struct {
	disk
	one, other string
}

func onFoldingDisks(t *testing.T, test func(r *rig, c foldingCase)) {
	const composed, decomposed = "caf\u00e9", "cafe\u0301"
	for name, c := range map[string]foldingCase{
		"ignores case": {disk{fold: strings.ToLower, preserves: true}, "Model", "MODEL"},
		"lowers case":  {disk{fold: strings.ToLower}, "Model", "MODEL"},
		"ignores form": {disk{fold: norm.NFD.String, preserves: true}, composed, decomposed},
		"decomposes":   {disk{fold: norm.NFD.String}, composed, decomposed},
		"composes":     {disk{fold: norm.NFC.String}, decomposed, composed},
	} {
		t.Run(name, func(t *testing.T) { test(newRig(t, c.mount(t)), c) })
	}
}

// listed returns the files as the disk lists them.
func (c foldingCase) listed(contents files) files {
	if c.preserves {
		return contents
	}
	listed := files{}
	for name, data := range contents {
		listed[c.fold(name)] = data
	}
	return listed
}

func (r *rig) remote() *sync.Remote {
	remote, err := sync.Open(repo.Of(r.store).Location(), sync.RemoteOptions{})
	r.must(err)
	r.Cleanup(func() { _ = remote.Close() })
	return remote
}

func TestNamesThatTheDiskTakesForOneAreRefused(t *testing.T) {
	onFoldingDisks(t, func(r *rig, c foldingCase) {
		for _, pair := range []files{
			{c.one: "1", c.other: "2"},
			{c.one: "1", c.other + "/f": "2"},
			{"deep/" + c.one + "/f": "1", "deep/" + c.other + "/g": "2"},
		} {
			r.wantConflict(r.checkout(r.add("m", pair), store.CheckoutOptions{Force: true}), "which are one name")
			_, err := r.remote().PullInto(r.Context(), "m", r.dir, sync.FolderOptions{})
			r.wantConflict(err, "which are one name")
			if left, _ := os.ReadDir(r.dir); len(left) > 0 {
				r.Fatalf("the refusal left %v", left)
			}
		}
		v := r.add("m", files{c.one: "1", c.other: "2"})
		r.must(r.checkout(v, store.CheckoutOptions{Filter: store.Filter{Exclude: []string{c.other}}}))
		r.wantFolder(c.listed(files{c.one: "1"}))
	})
}

func TestSimilarNamesAreWrittenWhereTheDiskKeepsThemApart(t *testing.T) {
	r := newRig(t, disk{fold: norm.NFD.String, preserves: true}.mount(t))
	both := files{"README": "1", "readme": "2", "Docs/f": "3", "docs/f": "4"}
	r.must(r.checkout(r.add("m", both), store.CheckoutOptions{}))
	r.wantFolder(both)
}

func TestOwnFilesInAnotherSpellingAreNoStrays(t *testing.T) {
	onFoldingDisks(t, func(r *rig, c foldingCase) {
		contents := files{c.one + ".onnx": "1", "second.onnx": "2"}
		v := r.add("m", contents)
		r.must(r.checkout(v, store.CheckoutOptions{}))
		for _, opts := range []store.CheckoutOptions{{}, {Force: true}, {Force: true, Filter: store.Filter{Exclude: []string{c.one + ".onnx"}}}} {
			written, err := v.Checkout(r.dir, opts)
			if err != nil || written != 0 {
				r.Fatalf("with %+v, a second checkout wrote %d bytes: %v", opts, written, err)
			}
			r.wantFolder(c.listed(contents))
		}
		_, err := r.remote().PullInto(r.Context(), "m", r.dir, sync.FolderOptions{})
		r.must(err)
		r.wantFolder(c.listed(contents))
	})
}

func TestRenamesThatTheDiskCannotSee(t *testing.T) {
	onFoldingDisks(t, func(r *rig, c foldingCase) {
		for _, contents := range []files{
			{c.one + ".onnx": "same", c.one + ".txt": "1", c.one + "/f": "same"},
			{c.other + ".onnx": "same", c.other + ".txt": "2", c.other + "/f": "same"},
			{c.one: "a file where the folder was"},
			{c.other + "/f": "and back"},
			{"last": "none of those"},
		} {
			r.must(r.checkout(r.add("m", contents), store.CheckoutOptions{}))
			r.wantFolder(c.listed(contents))
		}
	})
}

func TestANameThatTheDiskRefusesStopsBeforeAnyLoss(t *testing.T) {
	r := newRig(t, disk{fold: strings.ToLower}.mount(t))
	r.must(r.checkout(r.add("m", files{"old": "1"}), store.CheckoutOptions{}))
	r.wantConflict(r.checkout(r.add("m", files{"12:30": "2"}), store.CheckoutOptions{}), `refuses the name "12:30"`)
	r.wantFolder(files{"old": "1"})
}

func TestFollowStopsWhereLinksAreRefused(t *testing.T) {
	r := newRig(t, disk{fold: strings.ToLower}.mount(t))
	r.add("m", files{"f": "1"})
	opts := sync.FollowOptions{Failed: func(err error) { t.Fatal("it means to try again after: ", err) }}
	err := r.remote().Follow(t.Context(), "m", filepath.Join(r.dir, "current"), opts, func(sync.Update) error { return io.EOF })
	r.wantConflict(err, "cannot make a symbolic link")
	r.wantFolder(files{})
}
