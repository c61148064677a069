//go:build unix

package conceal

import (
	"errors"
	"fmt"
	"io/fs"
	"testing"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/userdir"
)

const location = "/mnt/private disk/models"

func TestText(t *testing.T) {
	t.Setenv("TMPDIR", "/scratch/tmp")
	f := New(location)
	for text, want := range map[string]string{
		"open " + location + "/packs/ab: denied":          "open packs/ab: denied",
		"there is no model called m in " + location:       "there is no model called m",
		"store " + location + ": full":                    "the store: full",
		"mkdir /mnt/private disk: file exists":            "mkdir a path on the server: file exists",
		"link /mnt/a /mnt/b /mnt/c":                       "link a path on the server a path on the server a path on the server",
		"index (/scratch/tmp/mstore-index-1/index.db)":    "index (a path on the server)",
		"read " + userdir.Cache("logs", "ab") + ": short": "read a path on the server: short",
		"tensor /encoder/weight of org/mnt":               "tensor /encoder/weight of org/mnt",
	} {
		if got := f.Text(text); got != want {
			t.Errorf("%q becomes %q", text, got)
		}
	}
}

func TestErrorKeepsItsKind(t *testing.T) {
	cause := &fs.PathError{Op: "open", Path: "/else where/keys", Err: fs.ErrPermission}
	err := Error(location, fault.WithHint(fault.Errorf(fault.ErrDenied, "%w", cause), fmt.Sprintf("look at %q", location)))
	if !errors.Is(err, fault.ErrDenied) || err.Error() != "open a path on the server: permission denied" || fault.Hint(err) != `look at "the store"` {
		t.Errorf("it becomes %q, with the hint %q", err, fault.Hint(err))
	}
}
