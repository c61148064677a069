package web

import (
	"cmp"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// The rows on one page of a list. A list is short if others follow it.
const (
	pageRows  = 100
	shortRows = 25
)

// A table says how one list is filtered and sorted. The address of a page has
// the list's filter under its name, and the rest under name-sort and name-page.
type table[T any] struct {
	name   string // also the list's anchor
	rows   int    // on a page, if not pageRows
	text   func(T) string
	orders map[string]func(a, b T) int // each ascending
	lacks  map[string]func(T) bool     // for an order, the rows that come last in either direction
	sort   string                      // a key of orders, after a minus for descending, unless the address has one
}

// by returns the order of a figure.
func by[T any, F cmp.Ordered](figure func(T) F) func(a, b T) int {
	return func(a, b T) int { return cmp.Compare(figure(a), figure(b)) }
}

// A listing is the part of a long list that the address of a page asks for.
type listing[T any] struct {
	Rows []T
	pager
}

type pager struct {
	Name, Filter       string
	First, Last, Total int // counted from 1, among the rows that match
	All                int
	Previous, Next     string

	sort  string
	query url.Values // nil in a file
}

func (t table[T]) list(query url.Values, rows []T) listing[T] {
	p := pager{Name: t.name, Filter: query.Get(t.name), All: len(rows), sort: t.sort, query: query}
	if words := strings.Fields(strings.ToLower(clip(p.Filter, 1000))); len(words) > 0 {
		rows = slices.DeleteFunc(slices.Clone(rows), func(row T) bool { return !matches(strings.ToLower(t.text(row)), words) })
	}
	if asked := query.Get(t.name + "-sort"); t.orders[strings.TrimPrefix(asked, "-")] != nil {
		p.sort = asked
	}
	rows = t.sorted(rows, p.sort)
	perPage := cmp.Or(t.rows, pageRows)
	pages := max(1, (len(rows)+perPage-1)/perPage)
	page, _ := strconv.Atoi(query.Get(t.name + "-page"))
	page = min(max(page, 1), pages)
	if page > 1 {
		p.Previous = p.Link(t.name+"-page", strconv.Itoa(page-1))
	}
	if page < pages {
		p.Next = p.Link(t.name+"-page", strconv.Itoa(page+1))
	}
	p.First, p.Last, p.Total = (page-1)*perPage+1, min(page*perPage, len(rows)), len(rows)
	return listing[T]{rows[p.First-1 : p.Last], p}
}

// sorted leaves rows that tie in their order, and does not change the list that it is given.
func (t table[T]) sorted(rows []T, sort string) []T {
	key, descending := strings.CutPrefix(sort, "-")
	order := t.orders[key]
	if order == nil {
		return rows
	}
	return slices.SortedStableFunc(slices.Values(rows), func(a, b T) int {
		switch lacks := t.lacks[key]; {
		case lacks != nil && lacks(a) && !lacks(b):
			return 1
		case lacks != nil && !lacks(a) && lacks(b):
			return -1
		case descending:
			return order(b, a)
		}
		return order(a, b)
	})
}

// matches reports whether s has every word. A * in a word stands for any text.
func matches(s string, words []string) bool {
	for _, word := range words {
		rest := s
		for part := range strings.SplitSeq(word, "*") {
			var found bool
			_, rest, found = strings.Cut(rest, part)
			if !found {
				return false
			}
		}
	}
	return true
}

// Pager lets a template hand the pager on without the rows.
func (l listing[T]) Pager() pager { return l.pager }

// Without returns the page's query without some keys, for a form that sets those anew.
func (p pager) Without(keys ...string) url.Values {
	rest := url.Values{}
	maps.Copy(rest, p.query)
	for _, key := range keys {
		rest.Del(key)
	}
	return rest
}

// Link returns the address of this list's first page, with one key of the query changed.
func (p pager) Link(key, value string) string {
	query := p.Without(p.Name+"-page", key)
	if value != "" {
		query.Set(key, value)
	}
	return "?" + query.Encode() + "#" + p.Name
}

// A heading is the top of a column.
type heading struct{ Label, Class, Href, Sorted string }

// Heading returns one that sorts the list as given, and at a second click the other way.
func (p pager) Heading(sort, label, class string) heading {
	h, key := heading{Label: label, Class: class}, strings.TrimPrefix(sort, "-")
	switch p.sort {
	case key:
		h.Sorted, sort = "ascending", "-"+key
	case "-" + key:
		h.Sorted, sort = "descending", key
	}
	if p.query != nil {
		h.Href = p.Link(p.Name+"-sort", sort)
	}
	return h
}
