package userdir

import (
	"errors"
	"os/user"
	"path/filepath"
	"strings"
	"testing"

	"mstore/internal/lib/fault"
)

func TestExpandTilde(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("USERPROFILE", home)
	cases := map[string]string{"~": home, "~/a/": home + "/a/", "./~/a": "./~/a", "a/~": "a/~", "": ""}
	if me, err := user.Current(); err == nil {
		if listed, err := user.Lookup(me.Username); err == nil && !strings.Contains(me.Username, `\`) {
			cases["~"+me.Username+"/a"] = listed.HomeDir + "/a"
		}
	}
	for path, want := range cases {
		if got, err := ExpandTilde(path); got != want || err != nil {
			t.Errorf("%q is %q, %v; want %q", path, got, err, want)
		}
	}
}

func FuzzExpandTilde(f *testing.F) {
	for _, seed := range []string{"~", "~/a", "~no-such-user/a", "~~", "a"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, path string) {
		got, err := ExpandTilde(path)
		if strings.HasPrefix(path, "~") && !filepath.IsAbs(got) && !errors.Is(err, fault.ErrUsage) {
			t.Errorf("%q is neither expanded nor refused: %q, %v", path, got, err)
		}
	})
}
