package repo

import (
	"context"

	"mstore/internal/repo/catalog"
	"mstore/internal/source"
	"mstore/merkle"
)

// Opened is the inside of a store.Version.
type Opened struct {
	Context context.Context
	Called  string // the ref or path that it was opened by
	Model   string // empty for plain files
	About   catalog.About
	Source  source.Source
	View    *View // nil for plain files
	Scheme  int   // of its tree; zero if the root of a stored version cannot be read
	// AllowDamaged means that plain files were to be taken even if they are damaged.
	AllowDamaged bool
	// InScheme returns plain files as the schemes up to the given one see them, with
	// that root. It hashes them again only if that changes anything. It is nil for a stored version.
	InScheme func(scheme int) (*Opened, merkle.ID, error)
}

// A Handle carries an Opened inside a public type without adding to its API.
type Handle struct{ opened *Opened }

func (h Handle) unwrap() *Opened { return h.opened }

// Wrap returns the Handle for o.
func Wrap(o *Opened) Handle { return Handle{o} }

func (h *Handle) attach(o *Opened) { h.opened = o }

// Attach puts o into the Handle embedded in v, for a package that cannot name that field.
func Attach(v interface{ attach(*Opened) }, o *Opened) { v.attach(o) }

// Unwrap returns what the Handle embedded in v carries.
func Unwrap(v interface{ unwrap() *Opened }) *Opened { return v.unwrap() }
