package hub_test

import (
	"bytes"
	"testing"

	"mstore/internal/repo"
	"mstore/internal/testkit/containertest"
	"mstore/store"
)

func TestImportStoresAnExpectedRootOfScheme1(t *testing.T) {
	s := newSite(t, small())
	s.files["model.onnx"] = []byte(containertest.ONNX(containertest.Inline("w", string(bytes.Repeat([]byte("data"), 1<<18)))))
	files, err := store.Hash(t.Context(), s.dir(t), store.ReadOptions{})
	must(t, err)
	_, old, err := repo.Unwrap(files).InScheme(1)
	must(t, err)
	imported, err := s.try(t.Context(), store.AddOptions{Expected: store.Expected{Root: &old}})
	must(t, err)
	if imported.Root != old || old == files.Root || imported.DownloadedBytes > imported.LogicalBytes*3/2 {
		t.Errorf("got %+v, want the root %s from one download", imported, old)
	}
	s.wantImport()
}
