package scan

import (
	"crypto/rand"
	"path"
	"regexp"
)

var partialPattern = regexp.MustCompile(`(?i)^\.mstore-[A-Z2-7]{16}\.part$`)

// IsPartial reports whether a file is one that a checkout has not finished, which no version takes.
func IsPartial(name string) bool { return partialPattern.MatchString(path.Base(name)) }

// NewPartial returns a fresh name for such a file.
func NewPartial() string { return ".mstore-" + rand.Text()[:16] + ".part" }
