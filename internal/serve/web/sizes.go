package web

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"mstore/internal/repo/catalog"
	"mstore/internal/serve/httpd"
	"mstore/merkle"
	"mstore/store"
)

// sizes is the store's usage, linked up for drawing. A nil *sizes knows nothing.
type sizes struct {
	Total   *footprint
	Garbage int64 // of Total.Stored
	Graph   graph
	Note    string // why the figures are old or missing

	state    string // of the logs that were measured
	taken    time.Time
	lasts    time.Duration // so that measuring takes at most a twentieth of the time
	models   map[string]*footprint
	versions map[place]*sized
}

type footprint struct{ Logical, Stored int64 }

type place struct {
	model string
	root  merkle.ID
}

// A sized is a version with what it costs, and its relatives.
type sized struct {
	footprint
	Model, Ref string
	Exclusive  int64
	Removed    bool   // it is only kept as a base
	Bases      []base // the one that it takes most from first
	Dependents []*sized
}

type base struct {
	*sized
	Bytes int64
}

// Href returns the address of the version's page, if it has one.
func (v *sized) Href() string {
	if v.Removed {
		return ""
	}
	return link("version", "ref", v.Ref)
}

func (s *sizes) ofModel(name string) *footprint {
	if s == nil {
		return nil
	}
	return s.models[name]
}

func (s *sizes) ofVersion(model string, root merkle.ID) *sized {
	if s == nil {
		return nil
	}
	return s.versions[place{model, root}]
}

// measure returns the store's sizes. Measuring a large store takes a while, so
// meanwhile it returns the last ones, or none. Sizes that cannot be had never fail a page.
// models is nil unless the caller has read them.
func (s *Site) measure(r *http.Request, models []*catalog.Model) (*sizes, *pending) {
	var err error
	if models == nil {
		models, err = s.catalog().Models(r.Context())
	}
	var logs []byte
	for _, m := range models {
		logs = fmt.Appendln(logs, m.Name, m.Entries)
	}
	state, last := merkle.Sum(logs).String(), s.lastSizes.Load()
	// gc and optimize change sizes, and no log.
	if last != nil && last.state == state && time.Since(last.taken) < last.lasts {
		return last, nil
	}
	key := "first" // all pages that find the same sizes stale share one task
	if last != nil {
		key = "after " + last.taken.String()
	}
	var fresh *sizes
	var waiting *pending
	if err == nil {
		fresh, waiting, err = s.sizes.get(r.Context(), key, s.patience, func(ctx context.Context, _ store.Progress) (*sizes, error) {
			began := time.Now()
			fresh, err := loadSizes(ctx, s.store)
			if err == nil {
				fresh.state, fresh.taken, fresh.lasts = state, time.Now(), max(30*time.Second, 20*time.Since(began))
				s.lastSizes.Store(fresh)
			}
			return fresh, err
		})
	}
	switch {
	case err != nil:
		httpd.Failed(r, err)
		return &sizes{Note: "The store could not be measured. The server's log says why."}, nil
	case waiting != nil && last != nil:
		old := *last
		waiting.Calm, waiting.Silent = true, last.state == state
		if !waiting.Silent {
			old.Note = "Sizes are as of " + when(last.taken) + " UTC."
		}
		return &old, waiting
	}
	return fresh, waiting
}
