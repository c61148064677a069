package web

import (
	"net/http"
	"strings"

	"mstore/internal/repo/catalog"
	"mstore/internal/serve/httpd"
	"mstore/internal/serve/tokens"
	"mstore/internal/values"
)

type overviewPage struct {
	Models   listing[modelRow]
	Versions int
	Sizes    *storeUsage // nil while they are being measured
	Largest  int64

	// These are for a page with no models.
	Scoped     bool   // there may be some that the request may not read
	Push       string // a command, unless the server takes no pushes
	NeedsToken bool
}

type modelRow struct {
	*catalog.Model
	Size modelUsage
}

// Latest returns the tags of the model's latest version, or else its root.
func (m modelRow) Latest() []string {
	root := m.Tags[catalog.Latest]
	if tags := tagsWithoutLatest(m.TagsOf(root)); len(tags) > 0 {
		return tags
	}
	return []string{root.Short()}
}

func modelTable() table[modelRow] {
	return table[modelRow]{
		name: "models", sort: "name",
		text: func(m modelRow) string { return m.Name + " " + refsOf(m.Size.Bases) },
		orders: map[string]func(a, b modelRow) int{
			"name":     func(a, b modelRow) int { return values.CompareNames(a.Name, b.Name) },
			"base":     func(a, b modelRow) int { return values.CompareNames(refsOf(a.Size.Bases), refsOf(b.Size.Bases)) },
			"versions": by(func(m modelRow) int { return len(m.Versions) }),
			"logical":  by(func(m modelRow) int64 { return m.Size.Logical }),
			"stored":   by(func(m modelRow) int64 { return m.Size.Stored }),
			"updated":  func(a, b modelRow) int { return a.Updated().Compare(b.Updated()) },
		},
		lacks: map[string]func(modelRow) bool{"base": func(m modelRow) bool { return len(m.Size.Bases) == 0 }},
	}
}

func refsOf(bases []base) string {
	refs := make([]string, len(bases))
	for i, b := range bases {
		refs[i] = b.Ref
	}
	return strings.Join(refs, " ")
}

func (s *Site) overview(r *http.Request) ([]byte, error) {
	models, err := s.models(r.Context())
	if err != nil {
		return nil, err
	}
	guard, f := httpd.GuardOf(r), frameFor(r, "Models")
	page := overviewPage{Scoped: !tokens.From(r.Context()).MayAll(tokens.Read), NeedsToken: guard.HasTokens()}
	if !guard.RefusesAllWrites() {
		page.Push = command("mstore", "push", origin(r), "./my-model", "--as", "my-model:v1")
	}
	if len(models) > 0 {
		page.Sizes, f.Pending = s.measure(r, models)
	}
	rows := make([]modelRow, len(models))
	for i, m := range models {
		rows[i] = modelRow{m, page.Sizes.ofModel(m.Name)}
		page.Versions += len(m.Versions)
		page.Largest = max(page.Largest, rows[i].Size.Logical, rows[i].Size.Stored)
	}
	page.Models = modelTable().list(r.URL.Query(), rows)
	return render("overview", f, page)
}
