package folding

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/unicode/norm"

	"mstore/internal/repo"
	"mstore/internal/testkit/checkouttest"
	"mstore/store"
	"mstore/sync"
)

// A foldingCase is a disk, and two spellings that it takes for one.
type foldingCase struct {
	disk
	one, other string
}

func onFoldingDisks(t *testing.T, test func(r *checkouttest.Rig, c foldingCase)) {
	const composed, decomposed = "caf\u00e9", "cafe\u0301"
	for name, c := range map[string]foldingCase{
		"ignores case": {disk{fold: strings.ToLower, preserves: true}, "Model", "MODEL"},
		"lowers case":  {disk{fold: strings.ToLower}, "Model", "MODEL"},
		"ignores form": {disk{fold: norm.NFD.String, preserves: true}, composed, decomposed},
		"decomposes":   {disk{fold: norm.NFD.String}, composed, decomposed},
		"composes":     {disk{fold: norm.NFC.String}, decomposed, composed},
	} {
		t.Run(name, func(t *testing.T) { test(checkouttest.New(t, c.mount(t)), c) })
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

func remoteOf(r *checkouttest.Rig) *sync.Remote {
	remote, err := sync.Open(repo.Of(r.Store).Location(), sync.RemoteOptions{})
	r.Must(err)
	r.Cleanup(func() { _ = remote.Close() })
	return remote
}

func TestNamesThatTheDiskTakesForOneAreRefused(t *testing.T) {
	onFoldingDisks(t, func(r *checkouttest.Rig, c foldingCase) {
		for _, pair := range []files{
			{c.one: "1", c.other: "2"},
			{c.one: "1", c.other + "/f": "2"},
			{"deep/" + c.one + "/f": "1", "deep/" + c.other + "/g": "2"},
		} {
			r.WantConflict(r.Checkout(r.Add("m", pair), store.CheckoutOptions{Force: true}), "which are one name")
			_, err := remoteOf(r).PullInto(r.Context(), "m", r.Dir, sync.FolderOptions{})
			r.WantConflict(err, "which are one name")
			if left, _ := os.ReadDir(r.Dir); len(left) > 0 {
				r.Fatalf("the refusal left %v", left)
			}
		}
		v := r.Add("m", files{c.one: "1", c.other: "2"})
		r.Must(r.Checkout(v, store.CheckoutOptions{Filter: store.Filter{Exclude: []string{c.other}}}))
		r.WantFolder(c.listed(files{c.one: "1"}))
	})
}

func TestSimilarNamesAreWrittenWhereTheDiskKeepsThemApart(t *testing.T) {
	r := checkouttest.New(t, disk{fold: norm.NFD.String, preserves: true}.mount(t))
	both := files{"README": "1", "readme": "2", "Docs/f": "3", "docs/f": "4"}
	r.Must(r.Checkout(r.Add("m", both), store.CheckoutOptions{}))
	r.WantFolder(both)
}

func TestOwnFilesInAnotherSpellingAreNoStrays(t *testing.T) {
	onFoldingDisks(t, func(r *checkouttest.Rig, c foldingCase) {
		contents := files{c.one + ".onnx": "1", "second.onnx": "2"}
		v := r.Add("m", contents)
		r.Must(r.Checkout(v, store.CheckoutOptions{}))
		for _, opts := range []store.CheckoutOptions{{}, {Force: true}, {Force: true, Filter: store.Filter{Exclude: []string{c.one + ".onnx"}}}} {
			written, err := v.Checkout(r.Dir, opts)
			if err != nil || written != 0 {
				r.Fatalf("with %+v, a second checkout wrote %d bytes: %v", opts, written, err)
			}
			r.WantFolder(c.listed(contents))
		}
		_, err := remoteOf(r).PullInto(r.Context(), "m", r.Dir, sync.FolderOptions{})
		r.Must(err)
		r.WantFolder(c.listed(contents))
	})
}

func TestRenamesThatTheDiskCannotSee(t *testing.T) {
	onFoldingDisks(t, func(r *checkouttest.Rig, c foldingCase) {
		for _, contents := range []files{
			{c.one + ".onnx": "same", c.one + ".txt": "1", c.one + "/f": "same"},
			{c.other + ".onnx": "same", c.other + ".txt": "2", c.other + "/f": "same"},
			{c.one: "a file where the folder was"},
			{c.other + "/f": "and back"},
			{"last": "none of those"},
		} {
			r.Must(r.Checkout(r.Add("m", contents), store.CheckoutOptions{}))
			r.WantFolder(c.listed(contents))
		}
	})
}

func TestANameThatTheDiskRefusesStopsBeforeAnyLoss(t *testing.T) {
	r := checkouttest.New(t, disk{fold: strings.ToLower}.mount(t))
	r.Must(r.Checkout(r.Add("m", files{"old": "1"}), store.CheckoutOptions{}))
	r.WantConflict(r.Checkout(r.Add("m", files{"12:30": "2"}), store.CheckoutOptions{}), `refuses the name "12:30"`)
	r.WantFolder(files{"old": "1"})
}

func TestFollowStopsWhereLinksAreRefused(t *testing.T) {
	r := checkouttest.New(t, disk{fold: strings.ToLower}.mount(t))
	r.Add("m", files{"f": "1"})
	opts := sync.FollowOptions{Failed: func(err error) { t.Fatal("it means to try again after: ", err) }}
	err := remoteOf(r).Follow(t.Context(), "m", filepath.Join(r.Dir, "current"), opts, func(sync.Update) error { return io.EOF })
	r.WantConflict(err, "cannot make a symbolic link")
	r.WantFolder(files{})
}
