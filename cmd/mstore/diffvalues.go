package main

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/text"
	"mstore/store"
)

// Without --tensors, longer lists than these are cut short.
const (
	shownTensors = 12
	shownLayers  = 200
)

func (a *app) printValues(d *store.ValueDiff, all bool) {
	if len(d.Tensors) == 0 {
		a.printf("neither has tensors, so there are no values to compare")
		return
	}
	a.printLayers(d.Layers, all)
	ranked := d.Ranked()
	rows := [][]string{nil, {"TENSOR", "CHANGED", "LARGEST", "RELATIVE NORM"}}
	for i, t := range ranked {
		if i == shownTensors && len(ranked) > shownTensors+1 && !all {
			break
		}
		rows = append(rows, slices.Concat([]string{t.FullName()}, statCells(t.Stats), []string{t.Note()}))
	}
	if len(ranked) > 0 {
		a.table(rows)
	}
	if left := len(ranked) - (len(rows) - 2); left > 0 {
		a.printf("and %d more; --tensors lists them", left)
	}
	a.printf("")
	a.printValueTotal(d.Total)
}

// printLayers draws a bar for each layer, to the scale of the longest in its
// weight set: an optimizer's state moves far more than the model does.
func (a *app) printLayers(layers []store.LayerDiff, all bool) {
	longest := map[string]float64{}
	for _, l := range layers {
		if norm := l.Stats.RelativeNorm(); !math.IsInf(norm, 0) {
			longest[l.Set] = max(longest[l.Set], norm)
		}
	}
	differs := func(l store.LayerDiff) bool { return l.Changed+l.Added+l.Removed > 0 }
	rows := [][]string{{"LAYER", "CHANGED", "LARGEST", "RELATIVE NORM"}}
	for len(layers) > 0 && (all || len(rows) <= shownLayers) {
		l, run := layers[0], slices.IndexFunc(layers, differs)
		if run < 0 {
			run = len(layers)
		}
		row := []string{l.FullName(), "", "", "unchanged"}
		switch {
		case run > 1:
			row[3] = fmt.Sprintf("unchanged, as are the next %d", run-1)
			if run == 2 {
				row[3] = "unchanged, as is the next"
			}
		case run == 0 && l.Stats.Compared == 0:
			row = []string{l.FullName(), "-", "-", layerNote(l)}
		case run == 0:
			row = append(row[:1], statCells(&l.Stats)...)
			row[3] = fmt.Sprintf("%-8s %s %s", row[3], bar(l.Stats.RelativeNorm(), longest[l.Set]), layerNote(l))
		}
		rows, layers = append(rows, row), layers[max(run, 1):]
	}
	a.table(rows)
	if len(layers) > 0 {
		a.printf("and %d more; --tensors lists them", len(layers))
	}
}

func statCells(s *store.ValueStats) []string {
	if s == nil {
		return []string{"-", "-", "-"}
	}
	return []string{text.ExactShare(s.Changed, s.Compared), text.Number(s.MaxChange), text.Number(s.RelativeNorm())}
}

// layerNote counts what a layer's figures leave out.
func layerNote(l store.LayerDiff) string {
	var notes []string
	for i, n := range []int64{int64(l.Added), int64(l.Removed), int64(l.Skipped), l.Stats.NonFinite} {
		if n > 0 {
			notes = append(notes, fmt.Sprint(n, " ", []string{"added", "removed", "not compared", "not finite"}[i]))
		}
	}
	return strings.Join(notes, ", ")
}

// bar draws value in eighths of a column. Any value above zero shows.
func bar(value, longest float64) string {
	const columns = 24
	eighths := 8 * columns
	if value == 0 {
		return ""
	} else if value < longest {
		eighths = max(1, int(math.Round(8*columns*value/longest)))
	}
	return strings.Repeat("█", eighths/8) + []string{"", "▏", "▎", "▍", "▌", "▋", "▊", "▉"}[eighths%8]
}

func (a *app) printValueTotal(total store.TensorSum) {
	a.printf("tensors: %d changed, %d added, %d removed, %d unchanged", total.Changed, total.Added, total.Removed, total.Unchanged)
	s := total.Stats
	if s.Compared > 0 {
		a.printf("values:  %s of %s changed, by at most %s; relative norm %s", text.ExactShare(s.Changed, s.Compared),
			text.Count(int(s.Compared), "value"), text.Number(s.MaxChange), text.Number(s.RelativeNorm()))
	}
	if s.NonFinite > 0 {
		a.printf("         %s changed to or from NaN or infinity", text.Count(int(s.NonFinite), "value"))
	}
	if total.Skipped > 0 {
		a.printf("         %s could not be compared", text.Count(total.Skipped, "changed tensor"))
	}
}

// checkPagePath refuses, before the long work, a place where the page cannot go,
// or where it would replace something other than a page.
func checkPagePath(path string) error {
	if strings.HasPrefix(path, "-") {
		return fault.Errorf(store.ErrUsage, "--html needs the name of a file, not %q", path)
	}
	if dir, err := os.Stat(filepath.Dir(path)); err != nil || !dir.IsDir() {
		return fault.Errorf(store.ErrUsage, "--html %s: there is no folder %s", path, filepath.Dir(path))
	}
	info, err := os.Stat(path)
	if err == nil && info.IsDir() {
		return fault.Errorf(store.ErrUsage, "--html %s is a folder; name a file", path)
	} else if err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	start, err := io.ReadAll(io.LimitReader(file, 512))
	if err == nil && !strings.HasPrefix(http.DetectContentType(bytes.TrimPrefix(start, []byte("\ufeff"))), "text/html") {
		return fault.WithHint(fault.Errorf(store.ErrConflict, "--html %s exists and is not an HTML page", path), "name another file, or remove this one")
	}
	return err
}
