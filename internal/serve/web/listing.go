package web

import (
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

const pageRows = 100

// A listing is the part of a long list that the address of a page asks for.
type listing[T any] struct {
	Rows []T
	pager
}

type pager struct {
	Name               string // of the list: its anchor, and the query key of its filter
	Filter             string
	First, Last, Total int // counted from 1, among the rows that match
	All                int
	Previous, Next     string
	OtherQuery         url.Values // the rest of the query, for the filter's form
}

// list filters rows by the query's key name, and takes the page that name-page gives.
func list[T any](query url.Values, name string, rows []T, textOf func(T) string) listing[T] {
	pageKey := name + "-page"
	p := pager{Name: name, Filter: query.Get(name), All: len(rows), OtherQuery: maps.Clone(query)}
	p.OtherQuery.Del(name)
	p.OtherQuery.Del(pageKey)
	if words := strings.Fields(strings.ToLower(clip(p.Filter, 1000))); len(words) > 0 {
		rows = slices.DeleteFunc(slices.Clone(rows), func(row T) bool { return !matches(strings.ToLower(textOf(row)), words) })
	}
	pages := max(1, (len(rows)+pageRows-1)/pageRows)
	page, _ := strconv.Atoi(query.Get(pageKey))
	page = min(max(page, 1), pages)
	linkToPage := func(to int) string {
		if to < 1 || to > pages {
			return ""
		}
		q := url.Values{}
		maps.Copy(q, query)
		q.Set(pageKey, strconv.Itoa(to))
		return "?" + q.Encode() + "#" + name
	}
	p.First, p.Last, p.Total = (page-1)*pageRows+1, min(page*pageRows, len(rows)), len(rows)
	p.Previous, p.Next = linkToPage(page-1), linkToPage(page+1)
	return listing[T]{rows[p.First-1 : p.Last], p}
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
