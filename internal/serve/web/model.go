package web

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	"mstore/internal/lib/fault"
	"mstore/internal/repo/catalog"
	"mstore/internal/serve/httpd"
	"mstore/internal/serve/tokens"
	"mstore/internal/values"
	"mstore/store"
)

type modelPage struct {
	Name       string
	Latest     resolvedVersion
	Versions   listing[*versionRow]
	Sizes      *storeUsage
	Size       modelUsage
	Plot       *plot
	Dependents listing[dependent]
	Card       *fileView
	Log        listing[store.LogEntry]
}

type versionRow struct {
	resolvedVersion
	Size     versionUsage // zero unless the store is measured
	Previous string       // the ref of the version that was added before it
	age      int          // 0 for the newest
}

// Subject returns the first line of the message.
func (v *versionRow) Subject() string {
	subject, _, _ := strings.Cut(strings.TrimSpace(v.Message), "\n")
	return strings.TrimSpace(subject)
}

// LabelPairs returns the labels as key=value, by key.
func (v *versionRow) LabelPairs() (pairs []string) {
	for _, key := range slices.Sorted(maps.Keys(v.Labels)) {
		pairs = append(pairs, key+"="+v.Labels[key])
	}
	return pairs
}

// versionTable can also sort by the label that is plotted.
func versionTable(label string) table[*versionRow] {
	number := func(v *versionRow) (float64, bool) {
		x, ok := labelNumber(v.Labels[label])
		return x, ok && !math.IsNaN(x)
	}
	return table[*versionRow]{
		name: "versions", rows: shortRows, sort: "-added",
		text: func(v *versionRow) string {
			return strings.Join(slices.Concat([]string{v.Root.Short(), v.Message}, v.LabelPairs(), v.Tags), " ")
		},
		orders: map[string]func(a, b *versionRow) int{
			"added":   by(func(v *versionRow) int { return -v.age }),
			"base":    func(a, b *versionRow) int { return values.CompareNames(refsOf(a.Size.Bases), refsOf(b.Size.Bases)) },
			"logical": by(func(v *versionRow) int64 { return v.LogicalBytes }),
			"stored":  by(func(v *versionRow) int64 { return v.Size.Stored }),
			"created": func(a, b *versionRow) int { return a.Created.Compare(b.Created) },
			"label":   by(func(v *versionRow) float64 { x, _ := number(v); return x }),
		},
		lacks: map[string]func(*versionRow) bool{
			"label": func(v *versionRow) bool { _, ok := number(v); return !ok },
			"base":  func(v *versionRow) bool { return len(v.Size.Bases) == 0 },
		},
	}
}

func logTable() table[store.LogEntry] {
	return table[store.LogEntry]{name: "history", rows: shortRows, text: func(e store.LogEntry) string { return e.Who + " " + e.Op + " " + e.Summary }}
}

// A history is a model's versions and its log, each with the newest first.
type history struct {
	versions []store.Info
	log      []store.LogEntry
}

// A logState is a model's log at one moment, as one reader sees it. Logs only grow.
type logState struct {
	model, globs string
	entries      int
	changed      time.Time
}

// historyOf reads a file for each version and each entry, so it is remembered until the model changes.
func (s *Site) historyOf(ctx context.Context, name string) (h history, err error) {
	grant := tokens.From(ctx)
	if err := cmp.Or(catalog.CheckName(name), grant.Check(tokens.Read, name)); err != nil {
		return h, err
	}
	m, err := s.catalog().Model(ctx, name)
	if err != nil {
		return h, err
	}
	key := logState{name, fmt.Sprint(grant.Globs(tokens.Read)), m.Entries, m.Changed}
	h, known := s.histories.get(key)
	if known {
		return h, nil
	}
	h.log, err = s.store.Log(catalog.WithHidden(ctx, func(other string) bool { return !grant.May(tokens.Read, other) }), name)
	if err == nil && len(m.Versions) > 0 {
		h.versions, err = s.store.Versions(ctx, name)
	}
	if err == nil {
		s.histories.add(key, h)
	}
	return h, err
}

func (s *Site) model(r *http.Request) ([]byte, error) {
	query := r.URL.Query()
	page := modelPage{Name: query.Get("name")}
	h, err := s.historyOf(r.Context(), page.Name)
	if err != nil {
		return nil, badRef{err, page.Name}
	}
	f := frameFor(r, page.Name, anchor{Text: page.Name})
	page.Log = logTable().list(query, h.log)
	if len(h.versions) == 0 { // the log says where they went
		body, err := render("model", f, page)
		return body, cmp.Or(err, fault.Errorf(fault.ErrNotFound, "%s has no versions left", page.Name))
	}
	page.Sizes, f.Pending = s.measure(r, nil)
	page.Size = page.Sizes.ofModel(page.Name)
	rows := make([]*versionRow, len(h.versions))
	var measured []*versionUsage
	for i, info := range h.versions {
		rows[i] = &versionRow{resolvedVersion: resolvedVersion{info, page.Name}, age: i}
		if size := page.Sizes.ofVersion(page.Name, info.Root); size != nil {
			rows[i].Size, measured = *size, append(measured, size)
		}
		if i > 0 {
			rows[i-1].Previous = rows[i].Ref()
		}
		if i == 0 || slices.Contains(info.Tags, catalog.Latest) {
			page.Latest = rows[i].resolvedVersion
		}
	}
	page.Plot = newPlot(rows, query.Get("plot"))
	plotted := ""
	if page.Plot != nil {
		plotted = page.Plot.Label
	}
	page.Versions = versionTable(plotted).list(query, rows)
	// A model's own deltas are its series, which the list of versions shows.
	others := slices.DeleteFunc(dependentsOf(measured...), func(d dependent) bool { return d.Model == page.Name && !d.Derived })
	page.Dependents = dependentTable().list(query, others)
	if page.Card, err = s.viewFile(r.Context(), page.Latest, "README.md", true); err != nil {
		httpd.Failed(r, err) // the rest of the page is of use, and the card's own page says what is wrong
		page.Card = &fileView{Version: page.Latest, Unreadable: true}
	}
	return render("model", f, page)
}
