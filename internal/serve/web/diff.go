package web

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"

	"mstore/internal/serve/httpd"
	"mstore/merkle"
	"mstore/store"
)

// A comparison is what is known of two roots, ready to draw.
type comparison struct {
	Measured bool // the values have been compared, and not only the hashes
	Total    store.TensorSum
	Map      *heatMap // nil if there are no tensors
	Files    []fileChange

	TotalBytes, ChangedBytes int64
	ranked                   []*store.TensorDiff
	tensors                  int   // how many were compared
	toRead                   int64 // about how many bytes comparing the values reads
}

type fileChange struct{ Path, Status string }

func newComparison(hashes *merkle.Diff, d *store.ValueDiff, measured bool) *comparison {
	c := &comparison{Measured: measured, Total: d.Total, ranked: d.Ranked(), tensors: len(d.Tensors)}
	if len(d.Tensors) > 0 {
		c.Map = newHeatMap(d, measured)
	}
	for _, t := range d.Tensors {
		if t.B != nil {
			c.TotalBytes, c.ChangedBytes = c.TotalBytes+t.B.Size, c.ChangedBytes+t.ChangedBytes
		}
		if t.Status == store.TensorChanged && t.Skipped == "" {
			c.toRead += t.A.Size + t.ChangedBytes
		}
	}
	for i, paths := range [][]string{hashes.ChangedFiles, hashes.AddedFiles, hashes.RemovedFiles} {
		for _, path := range paths {
			c.Files = append(c.Files, fileChange{path, []string{"changed", "added", "removed"}[i]})
		}
	}
	return c
}

// A Side is one of two versions that are compared.
type Side struct {
	Name string // the ref or path
	Root merkle.ID
}

type diffPage struct {
	A, B   Side
	Served bool
	comparison
	Ready          bool // false while the hashes are being compared
	Tensors        listing[*store.TensorDiff]
	FileList       listing[fileChange]
	Refs           []string // to choose from
	BytesToCompare int64    // the bytes that comparing values would read, if that awaits a click
}

// Same reports whether both sides are one version.
func (p diffPage) Same() bool { return p.A.Root == p.B.Root }

// fileRows bounds each list in a file, which cannot turn pages.
const fileRows = 2000

func firstRows[T any](rows []T) listing[T] {
	n := min(len(rows), fileRows)
	return listing[T]{rows[:n], pager{First: 1, Last: n, Total: len(rows), All: len(rows)}}
}

// DiffFile returns the difference of a and b as a page that needs nothing else.
func DiffFile(a, b Side, hashes *merkle.Diff, d *store.ValueDiff) ([]byte, error) {
	c := newComparison(hashes, d, true)
	page := diffPage{A: a, B: b, comparison: *c, Ready: true, Tensors: firstRows(c.ranked), FileList: firstRows(c.Files)}
	return render("diff", frame{Title: a.Name + " → " + b.Name}, page)
}

// autoCompareBytes is how much reading a mere visit may start. More takes a click.
const autoCompareBytes = 4 << 30

func (s *Site) diff(r *http.Request) ([]byte, error) {
	query := r.URL.Query()
	page := diffPage{A: Side{Name: strings.TrimSpace(query.Get("a"))}, B: Side{Name: strings.TrimSpace(query.Get("b"))}, Served: true}
	f := frame{Title: "Compare", Served: true, Crumbs: []anchor{{Text: "compare"}}}
	var err error
	page.Refs, err = s.suggestRefs(r.Context(), page.A.Name, page.B.Name)
	if err != nil {
		httpd.Failed(r, err) // another model's damaged log need not stop this comparison
	}
	if page.A.Name == "" || page.B.Name == "" {
		return render("diff", f, page)
	}
	var pinned [2]string
	for i, side := range []*Side{&page.A, &page.B} {
		v, err := s.resolve(r.Context(), side.Name)
		if err != nil {
			return nil, err
		}
		side.Root, pinned[i] = v.Root, v.pinned()
	}
	f.Title = page.A.Name + " → " + page.B.Name
	key := taskPrefix(r) + page.A.Root.String() + page.B.Root.String()
	if page.Same() {
		return render("diff", f, page)
	}
	c := s.values.cached(key)
	if c == nil {
		c, f.Pending, err = s.hashes.get(r.Context(), key, s.taskWait, s.compare(pinned, false))
	}
	switch {
	case c == nil || c.Measured:
	case c.toRead > s.autoCompareLimit && !query.Has("values"):
		page.BytesToCompare = c.toRead
	default:
		var measured *comparison
		measured, f.Pending, err = s.values.get(r.Context(), key, s.taskWait, s.compare(pinned, true))
		c = cmp.Or(measured, c)
	}
	if err != nil {
		return nil, err
	}
	if c != nil {
		page.comparison, page.Ready = *c, true
		page.Tensors = list(query, "tensors", c.ranked, (*store.TensorDiff).FullName)
		page.FileList = list(query, "files", c.Files, func(f fileChange) string { return f.Path })
	}
	return render("diff", f, page)
}

func (s *Site) compare(refs [2]string, measured bool) task[comparison] {
	return func(ctx context.Context, progress store.Progress) (_ *comparison, err error) {
		var versions [2]*store.Version
		for i, ref := range refs {
			versions[i], err = s.store.Version(ctx, ref)
			if err != nil {
				return nil, err
			}
		}
		d, err := store.DiffValues(versions[0], versions[1], store.ValueOptions{HashesOnly: !measured, Progress: progress})
		if err != nil {
			return nil, err
		}
		hashes, err := store.Diff(versions[0], versions[1])
		if err != nil {
			return nil, err
		}
		// Where no tensor has changed, the hashes have said it all.
		return newComparison(hashes, d, measured || d.Total.Changed == 0), nil
	}
}

// suggestRefs returns the newest refs of the models that are being compared, and some of each other's.
func (s *Site) suggestRefs(ctx context.Context, chosen ...string) (refs []string, err error) {
	const ofChosen, ofOthers, most = 200, 8, 1000
	models, err := s.models(ctx)
	for _, m := range models {
		n := min(ofOthers, most-len(refs))
		if slices.ContainsFunc(chosen, func(ref string) bool { return modelOf(ref) == m.Name }) {
			n = ofChosen
		}
		tags := m.TagsByRoot()
		for i := len(m.Versions) - 1; i >= max(0, len(m.Versions)-n); i-- {
			refs = append(refs, refTo(m.Name, m.Versions[i].Root, tags[m.Versions[i].Root]))
		}
	}
	return refs, err
}
