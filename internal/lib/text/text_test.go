package text

import (
	"strings"
	"testing"
	"unicode"
)

func TestLine(t *testing.T) {
	for in, want := range map[string]string{
		"modèle 模型":        "modèle 模型",
		"a\nb\x1b[2J":      `a\nb\x1b[2J`,
		"\xff\u202e\u009b": `\xff\u202e\u009b`,
	} {
		if got := Line(in); got != want {
			t.Errorf("%q is shown as %s", in, got)
		}
	}
}

func FuzzLine(f *testing.F) {
	f.Add("a\r\n\x00\xc3")
	f.Fuzz(func(t *testing.T, s string) {
		if got := Line(s); strings.ContainsFunc(got, func(r rune) bool { return !unicode.IsGraphic(r) }) {
			t.Fatalf("%q is shown as %q", s, got)
		}
	})
}
