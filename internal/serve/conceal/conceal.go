// Package conceal takes a server's own paths out of the texts that go to its clients.
package conceal

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"mstore/internal/lib/budget"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/userdir"
	"mstore/internal/net/wire"
)

// What may stand before and after a path in a sentence. A model's name may contain a
// path's letters too, so nothing else counts.
const (
	before = "(^|[\\s\"'`(\\[=])"
	after  = "($|[\\s\"'`)\\]:,;]|\\.$|\\.\\s)"
	below  = "(?:[/\\\\][^\\s\"'`)\\]:,;]*)?"
)

// A Filter rewrites texts. Paths in the store become relative to it, and others go.
type Filter struct{ rules []rule }

type rule struct {
	pattern     *regexp.Regexp
	replacement string
}

// New returns the Filter for the store at location. It knows the store, the cache,
// the temporary folder, the given paths, and every folder above any of those.
func New(location string, paths ...string) Filter {
	store := anyOf(withTarget(location))
	f := Filter{[]rule{
		{regexp.MustCompile(before + store + `[/\\]`), "$1"},
		{regexp.MustCompile(` in ` + store + after), "$1"},
		{regexp.MustCompile(before + `(?:store )?` + store + after), "${1}the store$2"},
	}}
	var places []string
	for _, path := range append(paths, location, userdir.Cache("", ""), os.TempDir()) {
		for _, place := range withTarget(path) {
			for ; filepath.IsAbs(place) && place != filepath.Dir(place); place = filepath.Dir(place) {
				places = append(places, place)
			}
		}
	}
	if len(places) > 0 {
		f.rules = append(f.rules, rule{regexp.MustCompile(before + anyOf(places) + below + after), "${1}a path on the server$2"})
	}
	return f
}

// withTarget returns path, and where it leads if that is through a link.
func withTarget(path string) []string {
	if target, err := filepath.EvalSymlinks(path); err == nil && target != path {
		return []string{path, target}
	}
	return []string{path}
}

// anyOf returns a pattern for the longest of the paths, plain or as %q writes it.
func anyOf(paths []string) string {
	var forms []string
	for _, path := range paths {
		quoted := strconv.Quote(path)
		forms = append(forms, regexp.QuoteMeta(quoted[1:len(quoted)-1]), regexp.QuoteMeta(strings.ToValidUTF8(path, "\uFFFD")))
	}
	slices.SortFunc(forms, func(a, b string) int { return len(b) - len(a) })
	return "(?:" + strings.Join(forms, "|") + ")"
}

// Text returns text without the paths.
func (f Filter) Text(text string) string {
	for _, r := range f.rules {
		for range 2 { // one space may be both after a path and before the next
			text = r.pattern.ReplaceAllString(text, r.replacement)
		}
	}
	return text
}

// Error returns an error of the same kind, whose text and hint are without the
// paths that [New] knows, and without those that the system put in err.
func Error(location string, err error) error {
	var paths []string
	if pathErr := (*fs.PathError)(nil); errors.As(err, &pathErr) {
		paths = append(paths, pathErr.Path)
	}
	if linkErr := (*os.LinkError)(nil); errors.As(err, &linkErr) {
		paths = append(paths, linkErr.Old, linkErr.New)
	}
	f, full := New(location, paths...), clip(err.Error())
	c := &concealed{text: f.Text(full), full: full}
	for _, kind := range []error{fault.KindNamed(fault.KindName(err)), wire.ErrBroken, budget.ErrBusy} {
		if errors.Is(err, kind) {
			c.kinds = append(c.kinds, kind)
		}
	}
	return fault.WithHint(c, f.Text(clip(fault.Hint(err))))
}

// Cause returns an error of the same kind and with the same hint, for a client that may not
// know of all models. If the store has failed, the text does not say on what: that may be
// another model, or a base in one.
func Cause(err error) error {
	text := "the request failed on the server; its log says why"
	switch kind := fault.KindNamed(fault.KindName(err)); {
	case slices.Contains([]error{fault.ErrUsage, fault.ErrNotFound, fault.ErrConflict, fault.ErrDenied}, kind):
		return err
	case err == nil || errors.Is(err, wire.ErrBroken) || errors.Is(err, budget.ErrBusy):
		return err
	case errors.Is(err, fault.ErrCorrupt):
		text = "data is missing or damaged, or the request is malformed; the server's log says which"
	case errors.Is(err, fault.ErrTooNew):
		text = "the request or the data needs a later release than the server's"
	}
	kinds := []error{fault.KindNamed(fault.KindName(err))}
	return fault.WithHint(&concealed{text: text, full: Full(err), kinds: kinds}, fault.Hint(err))
}

// clip copies the start of a text, which may repeat all that a client has sent.
func clip(text string) string {
	const most = 8 << 10
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most], "") + "…"
}

// A concealed error keeps nothing of its cause but texts and kinds.
type concealed struct {
	text, full string
	kinds      []error
}

func (c *concealed) Error() string        { return c.text }
func (c *concealed) Is(target error) bool { return slices.Contains(c.kinds, target) }

// Full returns the text of err with its paths, for the server's own log.
func Full(err error) string {
	if c := (*concealed)(nil); errors.As(err, &c) {
		return c.full
	}
	return err.Error()
}
