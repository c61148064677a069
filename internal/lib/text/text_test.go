package text

import (
	"strings"
	"testing"
	"unicode"
)

func TestLine(t *testing.T) {
	for in, want := range map[string]string{
		"modèle 模型": "modèle 模型",
		"می\u200cخواهم 👩\u200d🔬 ❤\ufe0f\u200d🔥 \U0001FAE9": "می\u200cخواهم 👩\u200d🔬 ❤\ufe0f\u200d🔥 \U0001FAE9",
		"🏴\U000E0067\U000E0062\U000E007F":                  "🏴\U000E0067\U000E0062\U000E007F",
		"a\u200db\U000E0067 é\u200c\u200c":                 `a\u200db\U000e0067 é` + "\u200c" + `\u200c`,
		"a\nb\x1b[2J":                                      `a\nb\x1b[2J`,
		"\xff\u202e\u009b":                                 `\xff\u202e\u009b`,
	} {
		if got := Line(in); got != want {
			t.Errorf("%q is shown as %s", in, got)
		}
	}
}

func FuzzLine(f *testing.F) {
	f.Add("a\r\n\x00\xc3")
	f.Fuzz(func(t *testing.T, s string) {
		acts := func(r rune) bool { // on a terminal, or on the order of the text around it
			return unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp) || unicode.Is(unicode.Bidi_Control, r) && r != '\u200e' && r != '\u200f'
		}
		if got := Line(s); strings.ContainsFunc(got, acts) {
			t.Fatalf("%q is shown as %q", s, got)
		}
	})
}
