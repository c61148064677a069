package web

import (
	"cmp"
	"fmt"
	"strings"

	"mstore/internal/lib/text"
	"mstore/store"
)

// A cell stands for one tensor or for several.
type cell struct {
	ID    int // its place among the map's cells
	Name  string
	Class string

	store.TensorSum
	members            []*store.TensorDiff
	resized            bool
	measured           bool  // a changed tensor's values were compared
	size, changedBytes int64 // of B's tensors
}

func (c *cell) include(t *store.TensorDiff) {
	if c.members == nil {
		c.Name = t.FullName()
	}
	c.Add(t)
	c.members, c.resized = append(c.members, t), c.resized || isResized(t)
	c.changedBytes += t.ChangedBytes
	c.measured = c.measured || t.Status == store.TensorChanged && t.Stats != nil
	if t.B != nil {
		c.size += t.B.Size
	}
}

// Count returns how many tensors the cell stands for.
func (c *cell) Count() int { return len(c.members) }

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
	case c.resized:
		return "resized"
	case c.measured && c.Stats.Changed == 0:
		return "equal"
	}
	return ""
}

// Title returns the cell's name and figures, a line each, with a tab after each label.
func (c *cell) Title() string {
	lines := []string{shortLine(c.Name)}
	fact := func(label, value string) { lines = append(lines, label+"\t"+value) }
	if c.Count() > 1 {
		fact("tensors", describeCounts(c.TensorSum))
	} else if note := c.members[0].Note(); note != "" {
		lines = append(lines, shortLine(note))
	}
	switch s := c.Stats; {
	case c.Unchanged == c.Count():
		lines = append(lines, "identical")
	case c.measured:
		fact("relative norm", text.Number(s.RelativeNorm()))
		fact("values changed", text.ExactShare(s.Changed, s.Compared))
		fact("largest change", text.Number(s.MaxChange))
	case c.Changed > 0:
		fact("in changed chunks", text.ExactShare(c.changedBytes, c.size))
	}
	if side := cmp.Or(c.members[0].B, c.members[0].A); c.Count() == 1 {
		fact(shortLine(side.DType), shape(side.Shape))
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
