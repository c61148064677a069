package web

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"mstore/internal/serve/httpd"
	"mstore/merkle"
	"mstore/store"
)

// A Side is one of two versions that are compared.
type Side struct {
	Name string // the ref or path
	Root merkle.ID
}

type diffPage struct {
	A, B   Side
	Served bool
	comparison
	Ready    bool   // false while the hashes are being compared
	Measure  string // the key of the scale that colours the map and sorts the tensors
	Chosen   *cell  // if only its tensors are listed
	Layers   listing[layerRow]
	Tensors  listing[tensorDiffRow]
	FileList listing[fileChange]

	Refs           []string    // to choose from
	Problems       [2]*problem // with what was given as A and as B
	BytesToCompare int64       // the bytes that comparing values would read, if that awaits a click
}

type tensorDiffRow struct {
	*store.TensorDiff

	// These are for the script of a file, which has to filter and sort by itself.
	Cell   int
	Places []int // by each scale
	Hidden bool  // until its cell is chosen
}

// Same reports whether both sides are one version.
func (p diffPage) Same() bool { return p.A.Root == p.B.Root }

// A choice is a cell as one page shows it. The cells themselves are shared between pages.
type choice struct {
	*cell
	Chosen bool
}

// Choice lets a template hand a cell on with its state.
func (p diffPage) Choice(c *cell) choice { return choice{c, c == p.Chosen} }

// autoCompareBytes is how much reading a mere visit may start. More takes a click.
const autoCompareBytes = 4 << 30

const measureCookie = "mstore-measure"

// rememberMeasure makes the measure that was chosen last the default of later comparisons.
func rememberMeasure(h http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if key := r.URL.Query().Get("by"); statFigures()[key] != nil {
			const year = 365 * 24 * 60 * 60
			http.SetCookie(w, &http.Cookie{Name: measureCookie, Value: key, Path: "/-/diff", MaxAge: year, HttpOnly: true, SameSite: http.SameSiteLaxMode})
		}
		h.ServeHTTP(w, r)
	}
}

func measureOf(r *http.Request) string {
	key := r.URL.Query().Get("by")
	if cookie, err := r.Cookie(measureCookie); key == "" && err == nil {
		key = cookie.Value
	}
	if statFigures()[key] == nil {
		return byNorm
	}
	return key
}

func (s *Site) diff(r *http.Request) ([]byte, error) {
	query := r.URL.Query()
	page := diffPage{A: Side{Name: strings.TrimSpace(query.Get("a"))}, B: Side{Name: strings.TrimSpace(query.Get("b"))}, Served: true, Measure: measureOf(r)}
	f := frameFor(r, "Compare", anchor{Text: "compare"})
	var err error
	page.Refs, err = s.suggestRefs(r.Context(), page.A.Name, page.B.Name)
	if err != nil {
		httpd.Failed(r, err) // another model's damaged log need not stop this comparison
	}
	if page.A.Name == "" || page.B.Name == "" {
		return render("diff", f, page)
	}
	pinned, mistake := s.resolveSides(r, &page)
	if mistake != nil {
		body, err := render("diff", f, page)
		return body, cmp.Or(err, mistake)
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
		page.show(c, query)
	}
	return render("diff", f, page)
}

// resolveSides gives the page both roots, or else what is wrong with each side. A near name keeps the other side.
func (s *Site) resolveSides(r *http.Request, page *diffPage) (pinned [2]string, first error) {
	for i, side := range []*Side{&page.A, &page.B} {
		v, err := s.resolve(r.Context(), side.Name)
		if err == nil {
			side.Root, pinned[i] = v.Root, v.pinned()
			continue
		}
		p := s.problemWith(r, err)
		for j, near := range p.Near {
			names := [2]string{page.A.Name, page.B.Name}
			names[i] = near.Text
			p.Near[j].Href = link("diff", "a", names[0], "b", names[1])
		}
		page.Problems[i], first = p, cmp.Or(first, err)
	}
	return pinned, first
}

// show fills the page with the parts of c that the query asks for.
func (p *diffPage) show(c *comparison, query url.Values) {
	p.comparison, p.Ready = *c, true
	tensors, all := tensorTable(p.Measure), c.ranked
	if !c.Measured { // the hashes have one scale, by which Ranked has sorted
		p.Measure, tensors.sort = byNorm, ""
	}
	if id, err := strconv.Atoi(query.Get("cell")); err == nil && c.Map != nil && 0 <= id && id < len(c.Map.cells) {
		p.Chosen = c.Map.cells[id]
		all = p.Chosen.members
	}
	shown := tensors.list(query, all)
	p.Tensors.pager = shown.pager
	for _, t := range shown.Rows {
		p.Tensors.Rows = append(p.Tensors.Rows, tensorDiffRow{TensorDiff: t})
	}
	p.Layers = layerTable().list(query, c.layers)
	p.FileList = table[fileChange]{name: "files", text: func(f fileChange) string { return f.Path }}.list(query, c.Files)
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
