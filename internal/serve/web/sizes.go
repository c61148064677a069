package web

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"time"

	"mstore/internal/repo"
	"mstore/internal/repo/catalog"
	"mstore/internal/serve/httpd"
	"mstore/internal/serve/tokens"
	"mstore/merkle"
	"mstore/store"
)

// storeUsage is the store's usage, linked up for drawing. A nil *storeUsage knows nothing.
type storeUsage struct {
	Total   *byteCounts
	Garbage int64 // of Total.Stored
	Graph   graph
	Note    string // why the figures are old or missing

	state      string // of the logs and packs that were measured
	measuredAt time.Time
	validFor   time.Duration // so that measuring takes at most a twentieth of the time
	models     map[string]modelUsage
	versions   map[versionKey]*versionUsage
}

type byteCounts struct{ Logical, Stored int64 }

// A modelUsage is zero for a model that has not been measured.
type modelUsage struct {
	byteCounts
	Bases []base // in other models, the one that it takes most from first
}

type versionKey struct {
	model string
	root  merkle.ID
}

// A versionUsage is a version with what it costs, and its relatives.
type versionUsage struct {
	byteCounts
	Model, Ref string
	Exclusive  int64
	Derived    bool   // recipes predict most of what it adds
	Delta      bool   // some of it is coded against a base
	Removed    bool   // it is only kept as a base
	Bases      []base // the one that it takes most from first
	Dependents []*versionUsage
}

type base struct {
	*versionUsage
	Bytes int64
}

// Known reports whether there are figures, or may soon be.
func (s *storeUsage) Known() bool { return s == nil || s.Total != nil }

// Href returns the address of the version's page, if it has one.
func (v *versionUsage) Href() string {
	if v.Removed {
		return ""
	}
	return link("version", "ref", v.Ref)
}

func (s *storeUsage) ofModel(name string) modelUsage {
	if s == nil {
		return modelUsage{}
	}
	return s.models[name]
}

func (s *storeUsage) ofVersion(model string, root merkle.ID) *versionUsage {
	if s == nil {
		return nil
	}
	return s.versions[versionKey{model, root}]
}

// measure returns the store's sizes. Measuring a large store takes a while, so
// meanwhile it returns the last ones, or none. Sizes that cannot be had never fail a page.
// models is nil unless the caller has read them.
func (s *Site) measure(r *http.Request, models []*catalog.Model) (*storeUsage, *pending) {
	// What a version takes, and what it is based on, depends on the other models.
	if !tokens.From(r.Context()).MayAll(tokens.Read) {
		return &storeUsage{Note: "Stored sizes are shown only to those who may read every model."}, nil
	}
	var err error
	if models == nil {
		models, err = s.catalog().Models(r.Context())
	}
	packs, listErr := repo.Of(s.store).ListPacks(r.Context()) // which gc and optimize change, and no log
	err = cmp.Or(err, listErr)
	listed := fmt.Append(nil, packs) // in the order of their names
	for _, m := range models {
		listed = fmt.Appendln(listed, m.Name, m.Entries)
	}
	state, last := merkle.Sum(listed).String(), s.lastSizes.Load()
	// Damage that is found or mended changes sizes too.
	if last != nil && last.state == state && time.Since(last.measuredAt) < last.validFor {
		return last, nil
	}
	key := "first" // all pages that find the same sizes stale share one task
	if last != nil {
		key = "after " + last.measuredAt.String()
	}
	var fresh *storeUsage
	var waiting *pending
	if err == nil {
		fresh, waiting, err = s.sizes.get(r.Context(), key, s.taskWait, func(ctx context.Context, _ store.Progress) (*storeUsage, error) {
			began := time.Now()
			fresh, err := measureStore(ctx, s.store)
			if err == nil {
				fresh.state, fresh.measuredAt, fresh.validFor = state, time.Now(), max(30*time.Second, 20*time.Since(began))
				s.lastSizes.Store(fresh)
			}
			return fresh, err
		})
	}
	switch {
	case err != nil:
		httpd.Failed(r, err)
		return &storeUsage{Note: "The store could not be measured. The server's log says why."}, nil
	case waiting != nil && last != nil:
		old := *last
		waiting.NoReload, waiting.Hidden = true, last.state == state
		if !waiting.Hidden {
			old.Note = "Sizes are as of " + formatTime(last.measuredAt) + " UTC."
		}
		return &old, waiting
	}
	return fresh, waiting
}
