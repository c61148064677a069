// Package text formats values for a terminal. Whatever users wrote stays text:
// it cannot move the cursor, change colours or fake a line.
package text

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
)

// Line returns s with everything unprintable escaped, line breaks included. It keeps the
// invisible characters that Persian, the Indic scripts and emoji are spelled with.
func Line(s string) string {
	var b strings.Builder
	var last rune // the one before, if it was kept
	for len(s) > 0 {
		r, n := utf8.DecodeRuneInString(s)
		if isVisible(r) && (r != utf8.RuneError || n > 1) || shapes(last, r) {
			last = r
			b.WriteString(s[:n])
		} else {
			last = 0
			b.WriteString(strings.Trim(strconv.Quote(s[:n]), `"`))
		}
		s = s[n:]
	}
	return b.String()
}

// isVisible takes in the emoji that are newer than Go's tables.
func isVisible(r rune) bool { return unicode.IsGraphic(r) || 0x1F300 <= r && r <= 0x1FAFF }

// shapes reports whether an invisible character changes how the one before it is drawn. After
// ASCII none does, and it could only make two names look alike.
func shapes(before, r rune) bool {
	const nonJoiner, rightToLeftMark, blackFlag = '\u200c', '\u200f', '\U0001F3F4'
	isFlagLetter := func(r rune) bool { return 0xE0061 <= r && r <= 0xE007A }
	switch {
	case nonJoiner <= r && r <= rightToLeftMark: // the joiners, and the marks that count as a letter of one direction
		return before > unicode.MaxASCII && isVisible(before)
	case isFlagLetter(r) || r == '\U000E007F': // which spell a region, such as Wales
		return before == blackFlag || isFlagLetter(before)
	}
	return false
}

// Lines is [Line] that keeps line breaks. It gives every line after the first the
// same indent, and leaves out empty ones.
func Lines(s string) string {
	var lines []string
	for line := range strings.SplitSeq(s, "\n") {
		line = strings.TrimLeft(line, " \t")
		if line != "" {
			lines = append(lines, Line(line))
		}
	}
	return strings.Join(lines, "\n  ")
}

// Bytes returns a size such as "269 MB".
func Bytes(n int64) string {
	if n < 0 {
		return "-" + Bytes(-n)
	}
	return humanize.Bytes(uint64(n))
}

// Share returns part as a percentage of whole, with more digits near the ends.
func Share(part, whole int64) string {
	if whole == 0 {
		return "-"
	}
	p := 100 * float64(part) / float64(whole)
	if 0 < p && p < 1 || 99 < p && p < 100 {
		return fmt.Sprintf("%.2f%%", p)
	}
	return fmt.Sprintf("%.1f%%", p)
}

// Count returns "1 file" or "2 files".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return humanize.Comma(int64(n)) + " " + noun
}
