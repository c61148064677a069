package repo

import (
	"cmp"
	"path/filepath"
	"testing"

	"mstore/internal/chunk"
	"mstore/internal/repo/backend"
	"mstore/internal/repo/pack"
	"mstore/merkle"
)

func TestHostsShareNoIndexInANetworkedCache(t *testing.T) {
	home := t.TempDir()
	path := filepath.Join(home, "not", "made", "yet")
	for _, mounted := range []bool{false, true} {
		suffix := hostSuffix(path, func(f *backend.Folder) bool { return mounted && f.Dir() == home })
		if (suffix != "") != mounted {
			t.Errorf("networked is %t, and the suffix %q", mounted, suffix)
		}
	}
}

func TestLargeTablesAreIndexedInSeveralBatches(t *testing.T) {
	const packs = 32
	ctx, dir := t.Context(), t.TempDir()
	r, err := OpenBackend(ctx, dir, backend.NewFolder(dir))
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	err = r.Create(ctx)
	w := r.NewCopier(ctx)
	defer w.Close()
	for n := range byte(packs) {
		for range 2 * copiesPerBatch / packs {
			err = cmp.Or(err, w.PutCopy(pack.Entry{Key: pack.Key{ID: merkle.ID{n}}, Coding: chunk.Coding{Size: 1}}, []byte{n}))
		}
		err = cmp.Or(err, w.Flush())
	}
	if err = cmp.Or(err, r.Refresh(ctx)); err != nil {
		t.Fatal(err)
	}
	if known, err := r.index.Load().Packs(); len(known) != packs {
		t.Errorf("the index has %d packs of %d: %v", len(known), packs, err)
	}
}
