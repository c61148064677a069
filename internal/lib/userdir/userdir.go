// Package userdir names mstore's places among the user's own folders, and saves its records of other folders there.
package userdir

import (
	"path/filepath"

	"github.com/adrg/xdg"
)

// Store returns the default store.
func Store() string { return filepath.Join(xdg.DataHome, "mstore") }

// Remotes returns the file that lists named remotes.
func Remotes() string { return filepath.Join(xdg.ConfigHome, "mstore", "remotes.json") }

// Cache returns a path for something that can be lost without harm.
func Cache(kind, name string) string { return filepath.Join(xdg.CacheHome, "mstore", kind, name) }
