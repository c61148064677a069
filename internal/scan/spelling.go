package scan

import (
	"fmt"
	"path"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"
)

// FoldName returns the same text for all paths that a disk which ignores case
// and Unicode form, as macOS's does, takes for one.
func FoldName(name string) string {
	return norm.NFD.String(cases.Fold().String(norm.NFD.String(name)))
}

// SpellingDifference describes two paths that [FoldName] takes for one. Names
// that look alike are given with escapes.
func SpellingDifference(a, b string) string {
	switch {
	case norm.NFC.String(a) == norm.NFC.String(b):
		return fmt.Sprintf("%+q and %+q differ only in Unicode form (NFC or NFD)", a, b)
	case cases.Fold().String(a) == cases.Fold().String(b):
		return fmt.Sprintf("%q and %q differ only in case", a, b)
	}
	return fmt.Sprintf("%+q and %+q differ only in case and Unicode form (NFC or NFD)", a, b)
}

// noteCollisions finds files and folders that some disks cannot keep apart.
func (l *Listing) noteCollisions() {
	visited, first := map[string]bool{".": true}, map[string]string{}
	for _, f := range l.files {
		for name := f.Name; !visited[name]; name = path.Dir(name) {
			visited[name] = true
			key := path.Dir(name) + "/" + FoldName(path.Base(name))
			if other, taken := first[key]; taken {
				l.note(noteCollision, "%s, so they collide on a disk that ignores that, as on macOS or Windows", SpellingDifference(other, name))
			} else {
				first[key] = name
			}
		}
	}
}
