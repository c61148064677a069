package web

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"mstore/internal/repo/catalog"
	"mstore/internal/serve/tokens"
	"mstore/store"
)

type overviewPage struct {
	Models   listing[modelRow]
	Versions int
	Sizes    *storeUsage // nil while they are being measured
	Largest  int64
	Push     string
}

type modelRow struct {
	*catalog.Model
	Size *byteCounts
}

// Latest returns the tags of the model's latest version, or else its root.
func (m modelRow) Latest() []string {
	root := m.Tags[catalog.Latest]
	if tags := tagsWithoutLatest(m.TagsOf(root)); len(tags) > 0 {
		return tags
	}
	return []string{root.Short()}
}

func (s *Site) overview(r *http.Request) ([]byte, error) {
	models, err := s.models(r.Context())
	if err != nil {
		return nil, err
	}
	page, f := overviewPage{Push: command("mstore", "push", origin(r), "./my-model", "--as", "my-model:v1")}, frame{Title: "Models", Served: true}
	if len(models) > 0 {
		page.Sizes, f.Pending = s.measure(r, models)
	}
	rows := make([]modelRow, len(models))
	for i, m := range models {
		rows[i], page.Versions = modelRow{m, page.Sizes.ofModel(m.Name)}, page.Versions+len(m.Versions)
		if size := rows[i].Size; size != nil {
			page.Largest = max(page.Largest, size.Logical, size.Stored)
		}
	}
	page.Models = list(r.URL.Query(), "models", rows, func(m modelRow) string { return m.Name })
	return render("overview", f, page)
}

type modelPage struct {
	Name     string
	Versions listing[*versionRow]
	Sizes    *storeUsage
	Size     *byteCounts
	Largest  int64
	Arcs     arcs
}

type versionRow struct {
	resolvedVersion
	Size     *versionUsage
	Previous string // the ref of the version that was added before it
}

// Subject returns the first line of the message, or else the labels.
func (v *versionRow) Subject() string {
	subject, _, _ := strings.Cut(v.Message, "\n")
	subject = strings.TrimSpace(subject)
	if subject != "" {
		return subject
	}
	return labels(v.Info)
}

func labels(v store.Info) string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(v.Labels)) {
		pairs = append(pairs, key+"="+v.Labels[key])
	}
	return strings.Join(pairs, " ")
}

// A logState is a model's log at one moment. Logs only grow.
type logState struct {
	model   string
	entries int
	changed time.Time
}

// versionsOf is [store.Store.Versions], which reads a record for each, remembered until the model changes.
func (s *Site) versionsOf(ctx context.Context, name string) ([]store.Info, error) {
	if err := catalog.CheckName(name); err != nil {
		return nil, err
	}
	if err := tokens.From(ctx).Check(tokens.Read, name); err != nil {
		return nil, err
	}
	m, err := s.catalog().Model(ctx, name)
	if err != nil {
		return nil, err
	}
	key := logState{name, m.Entries, m.Changed}
	infos, known := s.versions.get(key)
	if !known {
		infos, err = s.store.Versions(ctx, name)
		if err != nil {
			return nil, err
		}
		s.versions.add(key, infos)
	}
	return infos, nil
}

func (s *Site) model(r *http.Request) ([]byte, error) {
	page := modelPage{Name: r.FormValue("name")}
	infos, err := s.versionsOf(r.Context(), page.Name)
	if err != nil {
		return nil, err
	}
	f := frame{Title: page.Name, Served: true, Crumbs: []anchor{{Text: page.Name}}}
	page.Sizes, f.Pending = s.measure(r, nil)
	page.Size = page.Sizes.ofModel(page.Name)
	rows := make([]*versionRow, len(infos))
	for i, info := range infos {
		rows[i] = &versionRow{resolvedVersion: resolvedVersion{info, page.Name}, Size: page.Sizes.ofVersion(page.Name, info.Root)}
		if i > 0 {
			rows[i-1].Previous = rows[i].Ref()
		}
		page.Largest = max(page.Largest, info.LogicalBytes)
	}
	page.Versions = list(r.URL.Query(), "versions", rows, func(v *versionRow) string {
		return strings.Join(append([]string{v.Root.Short(), v.Message, labels(v.Info)}, v.Tags...), " ")
	})
	var shown []*versionUsage
	for _, v := range page.Versions.Rows {
		shown = append(shown, v.Size)
	}
	page.Arcs = newArcs(shown)
	return render("model", f, page)
}
