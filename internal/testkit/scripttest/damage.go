package scripttest

import (
	"context"
	"os"
	"path/filepath"

	"github.com/rogpeppe/go-internal/testscript"

	"mstore/internal/repo"
	"mstore/internal/repo/index"
	"mstore/store"
)

// damage STORE REF FILE OFFSET [BITS] flips one bit, or so many, in the stored chunk that has that byte of the file.
// Workers write chunks in no fixed order, so an offset in a pack does not say which chunk it meets.
func damage(ts *testscript.TestScript, _ bool, args []string) {
	dir, bits := ts.MkAbs(args[0]), 1
	if len(args) > 4 {
		bits = int(number(ts, args[4]))
	}
	stored := storedCopy(ts, dir, args[1], args[2], int64(number(ts, args[3])))
	path := filepath.Join(dir, stored.Pack.Path())
	data, err := os.ReadFile(path)
	ts.Check(err)
	for i := range bits {
		data[stored.Offset+int64(stored.Stored/2+i)] ^= 1
	}
	ts.Check(os.WriteFile(path, data, 0o666))
}

// storedCopy returns the copy from which a read of that byte of the file starts.
func storedCopy(ts *testscript.TestScript, dir, ref, path string, offset int64) *index.Copy {
	ctx := context.Background()
	s, err := store.Open(ctx, dir)
	ts.Check(err)
	defer func() { ts.Check(s.Close()) }()
	v, err := s.Version(ctx, ref)
	ts.Check(err)
	tree, err := v.Tree()
	ts.Check(err)
	for _, file := range tree.Files {
		for start, c := range file.Chunks() {
			if file.Path == path && offset < start+int64(c.Size) {
				stored, err := repo.Of(s).View(ctx).Shallowest(c.ID)
				ts.Check(err)
				return stored
			}
		}
	}
	ts.Fatalf("%s has no byte %d of %s", ref, offset, path)
	return nil
}
