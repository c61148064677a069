package backend

import (
	"crypto/rand"
	"regexp"
	"strings"

	"mstore/internal/repo/stamp"
)

// TempDir is where a Folder keeps files until they are published.
const TempDir = "tmp"

// Some disks change the case of names, and the first release wrote upper case.
var tempName = regexp.MustCompile(`(?i)^[a-z2-7]{12}\.([0-9]+-[0-9]+-[0-9a-f]{8})$`)

// TempName returns a fresh name in TempDir that says who made it.
func TempName() string {
	return TempDir + "/" + strings.ToLower(rand.Text()[:12]) + "." + stamp.Now().String()
}

// IsTempName reports whether a file in TempDir was named by [TempName], and not by another program.
func IsTempName(file string) bool { return tempName.MatchString(file) }

// TempStamp returns who began a file in TempDir. It is zero, and so long past, unless [IsTempName] holds.
func TempStamp(file string) stamp.Stamp {
	if match := tempName.FindStringSubmatch(file); match != nil {
		if s, ok := stamp.Parse(strings.ToLower(match[1])); ok {
			return s
		}
	}
	return stamp.Stamp{}
}
