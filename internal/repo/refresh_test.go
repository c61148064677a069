package repo

import (
	"path/filepath"
	"testing"

	"mstore/internal/backend"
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
