package web

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"

	"mstore/internal/lib/budget"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/text"
	"mstore/internal/repo"
	"mstore/internal/repo/catalog"
	"mstore/internal/serve/conceal"
	"mstore/internal/serve/httpd"
	"mstore/merkle"
)

// A problem is what a page says about an error.
type problem struct {
	Title, Why string
	Near       []anchor // what may have been meant
	SignIn     string   // the address of the form, if another token may help

	status int
}

// A badRef is the error of a ref or name that the user gave.
type badRef struct {
	error
	typed string
}

func (e badRef) Unwrap() error { return e.error }

// problemWith leaves it to the log to say where the store is on the server's disk.
func (s *Site) problemWith(r *http.Request, err error) *problem {
	p := &problem{status: http.StatusInternalServerError, Title: "The store cannot be read", Why: "The server's log says why."}
	said := conceal.Error(repo.Of(s.store).Location(), err).Error()
	switch {
	case errors.Is(err, budget.ErrBusy):
		p.status, p.Title, p.Why = http.StatusServiceUnavailable, "The server is busy", "Try again in a moment."
	case errors.Is(err, fault.ErrUsage):
		p.status, p.Title, p.Why = http.StatusBadRequest, "That is not a ref", said
	case errors.Is(err, fault.ErrDenied):
		p.status, p.Title, p.Why, p.SignIn = http.StatusForbidden, "Not allowed", said, httpd.SignInAddress(r)
	case errors.Is(err, fault.ErrNotFound):
		p.status, p.Title = http.StatusNotFound, "Not found"
		p.Why, _, _ = strings.Cut(said, " in ") // no ref has a space
		p.Why, _, _ = strings.Cut(p.Why, ": ")
	case errors.Is(err, fault.ErrCorrupt), errors.Is(err, merkle.ErrInvalid):
		p.Title, p.Why = "The store is damaged", "Run mstore verify on it. The server's log says more."
	}
	if bad, ok := errors.AsType[badRef](err); ok && p.status < http.StatusInternalServerError {
		for _, ref := range s.nearRefs(r.Context(), bad.typed) {
			p.Near = append(p.Near, anchor{ref.String(), pageOf(ref)})
		}
	}
	return p
}

// nearRefs returns the refs that may have been meant, among those that the request may read.
func (s *Site) nearRefs(ctx context.Context, typed string) (refs []catalog.Ref) {
	const most = 5
	name, tag := strings.ToLower(clip(typed, 250)), ""
	if i := strings.IndexAny(name, ":@ "); i >= 0 {
		name, tag = name[:i], name[i+1:]
	}
	models, _ := s.models(ctx) // the page tells of another error already
	distances := map[*catalog.Model]int{}
	for _, m := range models {
		distances[m] = slips(name, m.Name)
	}
	models = slices.DeleteFunc(models, func(m *catalog.Model) bool { return distances[m] > max(2, len(name)/3) })
	slices.SortStableFunc(models, by(func(m *catalog.Model) int { return distances[m] }))
	for _, m := range models[:min(most, len(models))] {
		if tag == "" {
			refs = append(refs, catalog.Ref{Name: m.Name})
			continue
		}
		tags := map[string]int{}
		for t := range m.Tags {
			tags[t] = slips(tag, t)
		}
		nearest := slices.SortedFunc(maps.Keys(tags), func(a, b string) int { return cmp.Or(tags[a]-tags[b], strings.Compare(a, b)) })
		for i, t := range nearest {
			if i == 0 || i < 3 && distances[m] == 0 && t != catalog.Latest { // if the name is right, the tag is what is wrong
				refs = append(refs, catalog.Ref{Name: m.Name, Tag: t})
			}
		}
	}
	return refs[:min(most, len(refs))]
}

// slips says how far a lower-case word is from a name. Leaving out the name's start or end counts as one slip.
func slips(typed, name string) int {
	name = strings.ToLower(name)
	n := min(text.Distance(typed, name), 1+text.Distance(path.Base(typed), path.Base(name)))
	if len(typed) > 1 && strings.Contains(name, typed) {
		return min(n, 1)
	}
	return n
}
