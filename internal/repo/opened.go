package repo

import (
	"context"

	"mstore/internal/repo/catalog"
	"mstore/internal/source"
)

// Opened is the inside of a store.Version.
type Opened struct {
	Context context.Context
	Called  string // the ref or path that it was opened by
	Model   string // empty for plain files
	About   catalog.About
	Source  source.Source
	View    *View // nil for plain files
}

// A Handle carries an Opened inside a public type without adding to its API.
type Handle struct{ opened *Opened }

func (h Handle) unwrap() *Opened { return h.opened }

// Wrap returns the Handle for o.
func Wrap(o *Opened) Handle { return Handle{o} }

// Unwrap returns what the Handle embedded in v carries.
func Unwrap(v interface{ unwrap() *Opened }) *Opened { return v.unwrap() }
