// Package tokens says who may do what with a server's models: the grant that a
// request has, and the file of named tokens that grants come from.
package tokens

import (
	"context"
	"path"
	"regexp"
	"slices"
	"strings"

	"mstore/internal/lib/fault"
	"mstore/merkle"
)

// Anonymous is the name of whoever has no token. A file's entry of this name has no
// secret, and gives its right to read to everybody.
const Anonymous = "anonymous"

// A Right is something that may be done with a model. Write and Delete each include Read.
type Right string

// The rights.
const (
	Read   Right = "read"
	Write  Right = "write"  // add versions and new tags
	Delete Right = "delete" // remove versions and tags, and move tags by force
)

// Scopes are the models that each right holds for, as globs. A * stands for any text, with or without a slash.
type Scopes struct {
	Read   []string `json:"read,omitempty"`
	Write  []string `json:"write,omitempty"`
	Delete []string `json:"delete,omitempty"`
}

// Everything returns the Scopes that refuse nothing.
func Everything() Scopes { return Scopes{Write: []string{"*"}, Delete: []string{"*"}} }

// Globs returns those that give a right.
func (s Scopes) Globs(right Right) []string {
	switch right {
	case Write:
		return s.Write
	case Delete:
		return s.Delete
	}
	return slices.Concat(s.Read, s.Write, s.Delete)
}

// May reports whether the right holds for a model.
func (s Scopes) May(right Right, model string) bool {
	// To path.Match a slash ends a *. No glob has a colon.
	model = strings.ReplaceAll(model, "/", ":")
	return slices.ContainsFunc(s.Globs(right), func(glob string) bool {
		matched, _ := path.Match(strings.ReplaceAll(glob, "/", ":"), model) // check leaves no syntax but *
		return matched
	})
}

// MaySome reports whether the right holds for any name.
func (s Scopes) MaySome(right Right) bool { return len(s.Globs(right)) > 0 }

// MayAll reports whether the right holds for every name that there can be.
func (s Scopes) MayAll(right Right) bool {
	return slices.ContainsFunc(s.Globs(right), func(glob string) bool { return strings.Trim(glob, "*") == "" })
}

// Includes reports whether s has every glob of other, for the same right.
func (s Scopes) Includes(other Scopes) bool {
	for _, right := range []Right{Read, Write, Delete} {
		own := s.Globs(right)
		if slices.ContainsFunc(other.Globs(right), func(glob string) bool { return !slices.Contains(own, glob) }) {
			return false
		}
	}
	return true
}

var globPattern = regexp.MustCompile(`^([\w*][\w*.-]{0,119}/)?[\w*][\w*.-]{0,119}$`)

// Validate refuses a glob that has anything but a name's characters and *.
func (s Scopes) Validate() error {
	for _, glob := range s.Globs(Read) {
		if !globPattern.MatchString(glob) {
			err := fault.Errorf(fault.ErrUsage, "%.200q is not a glob over model names", glob)
			return fault.WithHint(err, "give one name, in which * stands for any text, such as 'team/*'; repeat the flag for more")
		}
	}
	return nil
}

// A Grant is what one request may do.
type Grant struct {
	Name string // of the token, for logs; empty outside a server
	Scopes
	// Hash is that of the secret, if the token is in a file.
	Hash merkle.ID
	// Problem says why the request's token does not count. The Scopes are then those of Anonymous.
	Problem string
}

// HasToken reports whether the request came with a token that counts.
func (g *Grant) HasToken() bool { return g.Name != Anonymous && g.Problem == "" }

// Check refuses a model for which the right does not hold. It does not matter whether the model exists.
func (g *Grant) Check(right Right, model string) error {
	if g.May(right, model) {
		return nil
	}
	return g.Refusal(right, model)
}

// Refusal returns the ErrDenied that says that the grant lacks a right to something.
func (g *Grant) Refusal(right Right, what string) error {
	err := fault.Errorf(fault.ErrDenied, "the token %s may not %s %.200s", g.Name, right, what)
	if g.Problem != "" {
		err = fault.Errorf(fault.ErrDenied, "%s", g.Problem)
	} else if !g.HasToken() {
		err = fault.Errorf(fault.ErrDenied, "it takes a token to %s %.200s", right, what)
	}
	return fault.WithHint(err, "give a token that allows it, with --token-file or MSTORE_TOKEN")
}

// A Need is what a route asks of a request's grant before its handler runs.
type Need struct {
	Right Right
	// OnSome means that the right to any model will do, because the handler keeps to the
	// grant's scopes. Otherwise the right must hold for every name.
	OnSome bool
	// Nothing means that anyone may use the route.
	Nothing bool
}

// MetBy reports whether a grant has what is needed.
func (n Need) MetBy(grant *Grant) bool {
	return n.Nothing || n.OnSome && grant.MaySome(n.Right) || grant.MayAll(n.Right)
}

type grantKey struct{}

// With returns a context that carries g.
func With(ctx context.Context, g *Grant) context.Context {
	return context.WithValue(ctx, grantKey{}, g)
}

// From returns the grant of a server's request. Outside a server, everything is allowed.
func From(ctx context.Context) *Grant {
	if g, ok := ctx.Value(grantKey{}).(*Grant); ok {
		return g
	}
	return &Grant{Scopes: Everything()}
}
