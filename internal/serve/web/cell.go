package web

import (
	"cmp"
	"fmt"
	"strings"
	"unicode"

	"mstore/internal/lib/text"
	"mstore/store"
)

// A cell stands for one tensor or for several.
type cell struct {
	Name  string
	Class string

	store.TensorSum
	pattern            string // matches the names of its tensors
	first              *store.TensorDiff
	tensors            int
	measured           bool  // a changed tensor's values were compared
	size, changedBytes int64 // of B's tensors
}

func (c *cell) include(t *store.TensorDiff) {
	if c.first == nil {
		c.first, c.Name, c.pattern = t, t.FullName(), t.FullName()
	}
	c.Add(t)
	c.tensors++
	c.changedBytes += t.ChangedBytes
	c.measured = c.measured || t.Status == store.TensorChanged && t.Stats != nil
	if t.B != nil {
		c.size += t.B.Size
	}
}

// Filter returns what finds the cell's tensors in the list of those that differ, if any are there.
func (c *cell) Filter() string {
	if c.Unchanged == c.tensors {
		return ""
	}
	return strings.Map(func(r rune) rune {
		if !unicode.IsGraphic(r) {
			return '*'
		}
		return r
	}, fmt.Sprintf("%.240s", c.pattern))
}

// mark names what a colour cannot say about the cell.
func (c *cell) mark() string {
	switch {
	case c.Stats.NonFinite > 0:
		return "nan"
	case c.Added > 0:
		return "added"
	case c.Removed > 0:
		return "removed"
	case c.Skipped > 0:
		return "skipped"
	}
	return ""
}

// Title returns the cell's name and figures, a line each, with a tab after each label.
func (c *cell) Title() string {
	lines := []string{safeLine(c.Name)}
	fact := func(label, value string) { lines = append(lines, label+"\t"+value) }
	if c.tensors > 1 {
		fact("tensors", describeCounts(c.TensorSum))
	} else if note := c.first.Note(); note != "" {
		lines = append(lines, safeLine(note))
	}
	switch s := c.Stats; {
	case c.Unchanged == c.tensors:
		lines = append(lines, "identical")
	case c.measured:
		fact("relative norm", text.Number(s.RelativeNorm()))
		fact("values changed", text.ExactShare(s.Changed, s.Compared))
		fact("largest change", text.Number(s.MaxChange))
	case c.Changed > 0:
		fact("in changed chunks", text.ExactShare(c.changedBytes, c.size))
	}
	if side := cmp.Or(c.first.B, c.first.A); c.tensors == 1 {
		fact(safeLine(side.DType), shape(side.Shape))
	}
	return strings.Join(lines, "\n")
}

func describeCounts(s store.TensorSum) string {
	var parts []string
	for i, n := range []int{s.Changed, s.Added, s.Removed, s.Unchanged} {
		if n > 0 {
			parts = append(parts, fmt.Sprint(n, " ", []string{"changed", "added", "removed", "unchanged"}[i]))
		}
	}
	return strings.Join(parts, ", ")
}
