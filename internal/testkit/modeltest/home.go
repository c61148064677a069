package modeltest

import (
	"os"
	"testing"

	"github.com/adrg/xdg"
)

// OwnCache gives the test, and the processes that it starts, a cache folder in place of the user's.
func OwnCache(t testing.TB) {
	t.Cleanup(xdg.Reload)
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	xdg.Reload()
}

// Main runs a package's tests with a cache folder in place of the user's.
func Main(m *testing.M) {
	dir, err := os.MkdirTemp("", "mstore-cache-")
	if err != nil || os.Setenv("XDG_CACHE_HOME", dir) != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	xdg.Reload()
	m.Run()
}
