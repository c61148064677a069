package group

import (
	"strings"
	"testing"
)

func FuzzPartName(f *testing.F) {
	name := (&Part{Definition: Definition{ID: "g"}, Index: 12}).NewName()
	file := strings.TrimPrefix(name.path(), PartDir+"/")
	if parsed, _ := parsePartName(strings.ToUpper(file)); parsed != name {
		f.Fatalf("%s is read as %+v", file, parsed)
	}
	f.Add(file)
	f.Add(strings.Replace(file, ".12.", ".012.", 1))
	f.Fuzz(func(t *testing.T, file string) {
		if name, ok := parsePartName(file); ok && name.path() != PartDir+"/"+strings.ToLower(file) {
			t.Errorf("%q is read as %s", file, name.path())
		}
	})
}
