package userdir

import (
	"os"
	"os/user"
	"path/filepath"
	"strings"

	"mstore/internal/lib/fault"
)

// ExpandTilde replaces a leading ~ or ~USER with that home folder. Any other path stays as it is.
func ExpandTilde(path string) (string, error) {
	if !strings.HasPrefix(path, "~") {
		return path, nil
	}
	first, _, _ := strings.Cut(filepath.ToSlash(path), "/")
	home := homeOf(first[1:])
	if !filepath.IsAbs(home) {
		err := fault.Errorf(fault.ErrUsage, "%s starts with %s, which is no known home folder", path, first)
		return "", fault.WithHint(err, "write the path in full, or as ./"+path+" if the ~ is part of the name")
	}
	return home + path[len(first):], nil
}

// homeOf returns a user's home folder, or "" if there is none. No name means one's own.
func homeOf(name string) string {
	if name == "" {
		home, _ := os.UserHomeDir()
		return home
	}
	u, err := user.Lookup(name)
	if err != nil {
		return ""
	}
	return u.HomeDir
}
