// Package scope narrows a store to what a token may know of. Models share chunks, so
// names are not enough: an object is visible only if a version that the token may
// read has it in its tree, or if the token has itself uploaded its bytes. Any other
// object is answered for as one that does not exist, and the store is not asked.
package scope

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"mstore/internal/lib/budget"
	"mstore/internal/lib/fault"
	"mstore/internal/repo"
	"mstore/internal/serve/tokens"
	"mstore/merkle"
)

// A Registry remembers what each scope of one store can see, within a number of
// bytes. It is safe for concurrent use.
type Registry struct {
	repo    *repo.Repo
	uploads *uploads
	limit   int64 // of all reaches

	mu      sync.Mutex
	reaches map[string]*reach // by their globs
	used    int64
}

// NewRegistry gives a quarter of the memory to uploads, and the rest to stored versions.
func NewRegistry(r *repo.Repo, memory int64) *Registry {
	return &Registry{repo: r, uploads: newUploads(memory / 4), limit: memory - memory/4, reaches: map[string]*reach{}}
}

type scopeKey struct{}

// Open starts a request, whose grant ctx carries. Unless that may read every
// model, the returned context carries a Scope. The caller calls done at the end.
func (g *Registry) Open(ctx context.Context) (_ context.Context, done func()) {
	grant := tokens.From(ctx)
	if grant.MayAll(tokens.Read) {
		return ctx, func() {}
	}
	s, opened := &Scope{registry: g, grant: grant}, time.Now()
	// A request that asks about no object, such as a follower's, must not keep a reach in use.
	s.update = sync.OnceValue(func() error {
		s.reach = g.acquire(grant.Globs(tokens.Read))
		return s.reach.update(ctx, opened)
	})
	return context.WithValue(ctx, scopeKey{}, s), func() {
		if s.reach != nil {
			g.release(s.reach)
		}
	}
}

func (g *Registry) acquire(globs []string) *reach {
	globs = slices.Compact(slices.Sorted(slices.Values(globs)))
	name := strings.Join(globs, " ")
	g.mu.Lock()
	defer g.mu.Unlock()
	r := g.reaches[name]
	if r == nil {
		r = &reach{registry: g, name: name, scopes: tokens.Scopes{Read: globs}, objects: newSet(), roots: map[merkle.ID]bool{}}
		g.reaches[name] = r
	}
	r.users++
	return r
}

func (g *Registry) release(r *reach) {
	g.mu.Lock()
	defer g.mu.Unlock()
	r.users, r.lastUsed = r.users-1, time.Now()
	if r.users == 0 && r.paid == 0 {
		delete(g.reaches, r.name)
	}
}

// From returns the Scope of a request, or nil if the request may see everything.
func From(ctx context.Context) *Scope {
	s, _ := ctx.Value(scopeKey{}).(*Scope)
	return s
}

var errTooLarge = fault.WithHint(errors.New("the token's models have more chunks than the server can keep track of"),
	"this token's models have too many chunks for the server: give it more --memory, or use a token for fewer models")

// charge lets r have size bytes. It drops the reaches that have been idle longest to make room.
func (g *Registry) charge(r *reach, size int64) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if size > g.limit {
		return errTooLarge
	}
	for g.used+size-r.paid > g.limit {
		if !g.dropIdlest() {
			return budget.ErrBusy
		}
	}
	g.used, r.paid = g.used+size-r.paid, size
	return nil
}

// settle sets what r has, once it has stopped growing. That may exceed the charge by one node's entries.
func (g *Registry) settle(r *reach, size int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.used, r.paid = g.used+size-r.paid, size
}

func (g *Registry) dropIdlest() bool {
	var idlest *reach
	for _, r := range g.reaches {
		if r.users == 0 && (idlest == nil || r.lastUsed.Before(idlest.lastUsed)) {
			idlest = r
		}
	}
	if idlest == nil {
		return false
	}
	g.used -= idlest.paid
	delete(g.reaches, idlest.name)
	return true
}
