package sync

import (
	"bytes"
	"errors"
	"testing"

	"mstore/merkle"
	"mstore/store"
)

func TestARemoteVersionReadsAsAStoredOne(t *testing.T) {
	s := newScene(t)
	r := s.serving(s.sender, "", nil)
	newest, err := r.Wait(t.Context(), "tuned", merkle.ID{})
	if err != nil {
		t.Fatal(err)
	}
	v, err := r.Version(t.Context(), "tuned")
	if err != nil || v.Root != newest.Root {
		t.Fatalf("it opens %+v, not %s: %v", v, newest.Root, err)
	}
	tree, err := v.Tree()
	if err != nil || len(tree.Files) == 0 {
		t.Fatalf("it has no files: %v", err)
	}
	for _, f := range tree.Files {
		var data bytes.Buffer
		if err := v.WriteFile(&data, f.Path); err != nil || merkle.Sum(data.Bytes()) != f.SHA256 {
			t.Errorf("%s is wrong: %v", f.Path, err)
		}
	}
	if _, err := r.Version(t.Context(), "absent"); !errors.Is(err, store.ErrNotFound) {
		t.Errorf("a model that is not there gives %v", err)
	}
}
