// Package fault holds the kinds of error that callers tell apart, and the next
// step that an error may carry for its reader.
package fault

import (
	"errors"
	"fmt"

	"mstore/merkle"
)

// The kinds. An error has at most one.
var (
	ErrUsage       = errors.New("wrong usage")
	ErrNotFound    = errors.New("no such model or version")
	ErrCorrupt     = errors.New("data is damaged")
	ErrConflict    = errors.New("conflict")
	ErrUnreachable = errors.New("unreachable")
	ErrDenied      = errors.New("not allowed")
	ErrTooNew      = merkle.ErrTooNew
)

// A namedKind is a kind, with the name that it has in JSON and on the wire.
type namedKind struct {
	name string
	kind error
}

func namedKinds() []namedKind {
	return []namedKind{
		{"usage", ErrUsage}, {"too-new", ErrTooNew}, {"not-found", ErrNotFound}, {"corrupt", ErrCorrupt},
		{"conflict", ErrConflict}, {"denied", ErrDenied}, {"unreachable", ErrUnreachable},
	}
}

// KindName returns the name of err's kind, or "" if it has none.
func KindName(err error) string {
	for _, k := range namedKinds() {
		if errors.Is(err, k.kind) {
			return k.name
		}
	}
	return ""
}

// KindNamed returns the kind with this name, or nil.
func KindNamed(name string) error {
	for _, k := range namedKinds() {
		if k.name == name {
			return k.kind
		}
	}
	return nil
}

type marked struct {
	error
	kind error
	hint string
}

func (m *marked) Unwrap() error        { return m.error }
func (m *marked) Is(target error) bool { return target == m.kind }

// Errorf is [fmt.Errorf] for an error of the given kind, whose own text is left out.
func Errorf(kind error, format string, args ...any) error {
	return &marked{error: fmt.Errorf(format, args...), kind: kind}
}

// Repairable is [Errorf] for damage to a store's own files, with the next step.
func Repairable(format string, args ...any) error {
	return WithHint(Errorf(ErrCorrupt, format, args...), "run `mstore repair`")
}

// TooNew is [Errorf] for something that only a later release understands, with the next step.
func TooNew(format string, args ...any) error {
	return WithHint(Errorf(ErrTooNew, format, args...), "upgrade mstore")
}

// WithHint attaches a next step to err, unless err is nil or already has one.
func WithHint(err error, hint string) error {
	if err == nil || hint == "" || Hint(err) != "" {
		return err
	}
	return &marked{error: err, hint: hint}
}

// Hint returns the next step attached to err, if any.
func Hint(err error) string {
	for m := (*marked)(nil); errors.As(err, &m); err = m.error {
		if m.hint != "" {
			return m.hint
		}
	}
	return ""
}
