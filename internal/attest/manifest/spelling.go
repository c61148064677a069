package manifest

import (
	"path"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"

	"mstore/internal/scan"
	"mstore/merkle"
)

// explainSpelling adds to each missing file's problem the extra file, if any, that
// is the same but for its case or Unicode form.
func (r *Report) explainSpelling(extra []string) {
	byFolded := map[string]string{}
	for _, name := range extra {
		byFolded[scan.FoldName(name)] = name
	}
	for i, p := range r.Problems {
		if p.Reason != reasonMissing {
			continue
		}
		if other, ok := byFolded[scan.FoldName(p.File)]; ok {
			r.Problems[i].Reason += ": " + scan.SpellingDifference(p.File, other) + "; a disk or a copying tool may have changed the name"
		}
	}
}

// RespelledAs says how the names of v would have to be written for it to have
// the given root, or returns "". A root holds no names, so only whole rules can be tried.
func RespelledAs(v *merkle.Version, root merkle.ID) string {
	for _, rule := range []struct {
		called  string
		respell func(string) string
	}{
		{"in the Unicode form NFC", norm.NFC.String},
		{"in the Unicode form NFD", norm.NFD.String},
		{"in lower case", strings.ToLower},
	} {
		if !slices.ContainsFunc(v.Files, func(f merkle.File) bool { return rule.respell(f.Path) != f.Path }) {
			continue
		}
		other := &merkle.Version{Files: slices.Clone(v.Files), Sets: slices.Clone(v.Sets), Scheme: v.Scheme}
		for i := range other.Files {
			other.Files[i].Path = rule.respell(other.Files[i].Path)
		}
		for i := range other.Sets {
			other.Sets[i].Name = rule.respell(other.Sets[i].Name)
		}
		_, err := merkle.Build(other)
		if err == nil && other.Root == root {
			return rule.called
		}
	}
	return ""
}

// otherSpelling is a clause about the listed file, if any, whose name is nearly that of a lone file.
func (m *Match) otherSpelling(name string) string {
	folded := scan.FoldName(name)
	for _, f := range m.Files {
		listed := path.Base(f.Path)
		if listed != name && scan.FoldName(listed) == folded {
			return ": " + scan.SpellingDifference(listed, name)
		}
	}
	return ""
}
