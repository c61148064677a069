package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"

	"mstore/internal/lib/text"
	"mstore/store"
)

// A watchedStdout is standard output, and knows whether anything has been written to it.
type watchedStdout struct{ used bool }

func (w *watchedStdout) Write(p []byte) (int, error) {
	w.used = true
	return os.Stdout.Write(p)
}

// result prints what a command did: as JSON, as the quiet lines alone, or for people.
func result[T any](a *app, value T, quiet []string, human func()) error {
	a.progress.Clear()
	switch {
	case a.json:
		encoder := json.NewEncoder(a.out)
		encoder.SetEscapeHTML(false)
		if err := encoder.Encode(value); err != nil {
			return err
		}
	case a.quiet:
		for _, line := range quiet {
			a.printf("%s", line)
		}
	default:
		human()
	}
	return a.out.Flush()
}

// printf prints one line. Errors surface when the output is flushed.
func (a *app) printf(format string, args ...any) {
	_, _ = fmt.Fprintln(a.out, text.Line(fmt.Sprintf(format, args...)))
}

// table prints rows in aligned columns.
func (a *app) table(rows [][]string) {
	var lines strings.Builder
	w := tabwriter.NewWriter(&lines, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i := range row {
			row[i] = text.Line(row[i])
		}
		_, _ = fmt.Fprintln(w, strings.Join(row, "\t"))
	}
	_ = w.Flush()
	for line := range strings.Lines(lines.String()) {
		_, _ = fmt.Fprintln(a.out, strings.TrimRight(line, " \n"))
	}
}

// size right-aligns a size in a table's column.
func size(n int64) string { return fmt.Sprintf("%6s", text.Bytes(n)) }

func (a *app) warn(notes []string) {
	a.progress.Clear()
	for _, note := range notes {
		fmt.Fprintln(os.Stderr, "note:", text.Line(note))
	}
}

// report returns where the library reports progress.
func (a *app) report() store.Progress {
	if a.quiet {
		return nil
	}
	return a.progress.Update
}
