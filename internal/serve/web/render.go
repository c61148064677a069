// Package web draws a store, and the difference of two versions, as HTML.
//
// Pages are rendered here in full, and are of bounded size whatever the store
// holds. Each carries its own style and script, and its policy allows no other.
package web

import (
	"bytes"
	"embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/dustin/go-humanize"

	"mstore/internal/lib/text"
	"mstore/internal/repo/catalog"
	"mstore/merkle"
)

//go:embed assets
var assets embed.FS

// A renderer is all that rendering needs.
type renderer struct {
	templates *template.Template
	style     template.CSS
	script    template.JS
	policy    string // the Content-Security-Policy that a file and a server share
}

var loadRenderer = sync.OnceValue(func() *renderer {
	read := func(name string) string {
		data, err := assets.ReadFile("assets/" + name)
		if err != nil {
			panic(err)
		}
		return strings.ReplaceAll(string(data), "\r\n", "\n") // as a browser does before it hashes
	}
	hash := func(s string) string {
		sum := merkle.Sum([]byte(s))
		return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
	}
	style, script := read("page.css")+levelRules(), read("page.js")
	functions := template.FuncMap{
		"bytes": text.Bytes, "count": text.Count, "number": text.Number, "share": text.ExactShare,
		"comma": func(n int) string { return humanize.Comma(int64(n)) }, "big": humanize.Comma,
		"safeLine": safeLine, "shortLine": shortLine, "safeText": safeText, "formatTime": formatTime, "percent": percent, "ratio": ratio, "shape": shape, "link": link, "tags": tags, "first": first,
	}
	return &renderer{
		template.Must(template.New("").Funcs(functions).ParseFS(assets, "assets/*.html")), template.CSS(style), template.JS(script),
		"default-src 'none'; style-src " + hash(style) + "; script-src " + hash(script) +
			"; img-src data:; base-uri 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
	}
})

// A frame is what every page has around its content.
type frame struct {
	Title   string
	Crumbs  []anchor
	Served  bool // false for a file, which links to nothing
	Account account
	Pending *pending // work that the page is still waiting for
}

func frameFor(r *http.Request, title string, crumbs ...anchor) frame {
	return frame{Title: title, Crumbs: crumbs, Served: true, Account: accountOf(r)}
}

type anchor struct{ Text, Href string }

// render returns the page whose content is the named template, run on data.
func render[T any](name string, f frame, data T) ([]byte, error) {
	k := loadRenderer()
	var content, page bytes.Buffer
	if err := k.templates.ExecuteTemplate(&content, name, data); err != nil {
		return nil, err
	}
	err := k.templates.ExecuteTemplate(&page, "frame", struct {
		frame
		Policy  string
		Style   template.CSS
		Script  template.JS
		Content template.HTML
	}{f, k.policy, k.style, k.script, template.HTML(content.String())})
	return page.Bytes(), err
}

// safeLine makes users' text fit for one line, with no character that hides or reorders
// others. It is whole up to the length of the longest path. The templates do the escaping.
func safeLine(s string) string { return text.Line(clip(s, 4096)) }

// shortLine is [safeLine] for a place from which a click leads to the whole text.
func shortLine(s string) string { return text.Line(clip(s, 160)) }

// safeText is [safeLine] for text that may be long, and have tabs and line breaks.
func safeText(s string) string {
	var b strings.Builder
	for s = strings.ReplaceAll(s, "\r\n", "\n"); ; {
		i := strings.IndexAny(s, "\t\n")
		if i < 0 {
			return b.String() + text.Line(s)
		}
		b.WriteString(text.Line(s[:i]) + s[i:i+1])
		s = s[i+1:]
	}
}

// first returns up to most of a list. If there are more, the last says how many.
func first(most int, all []string) []string {
	if len(all) <= most {
		return all
	}
	return append(slices.Clone(all[:most-1]), fmt.Sprint("+", len(all)-most+1))
}

func clip(s string, most int) string {
	if utf8.RuneCountInString(s) <= most {
		return s
	}
	return fmt.Sprintf("%.*s…", most-1, s)
}

// tags returns a version's first few tags, with latest last.
func tags(all []string) []string {
	lasting := tagsWithoutLatest(all)
	shown := first(4, lasting)
	if len(lasting) < len(all) {
		shown = append(shown, catalog.Latest)
	}
	return shown
}

func formatTime(t time.Time) string { return t.UTC().Format("2006-01-02 15:04") }

// percent returns a length for SVG. A part above zero stays visible.
func percent(part, whole int64) string {
	if part <= 0 || whole <= 0 {
		return "0"
	}
	return fmt.Sprintf("%.1f%%", min(max(100*float64(part)/float64(whole), 0.8), 100))
}

// ratio returns how many times stored goes into logical.
func ratio(logical, stored int64) string {
	if stored <= 0 {
		return "–"
	} else if logical/stored >= 100 {
		return humanize.Comma(logical/stored) + "×"
	}
	return fmt.Sprintf("%.1f×", float64(logical)/float64(stored))
}

func shape(dims []uint64) string {
	if len(dims) == 0 {
		return "scalar"
	}
	parts := make([]string, len(dims))
	for i, dim := range dims {
		parts[i] = strconv.FormatUint(dim, 10)
	}
	return strings.Join(parts, " × ")
}

// link returns the address of a page, with the keys and values that follow it.
func link(page string, query ...string) string {
	values := url.Values{}
	for i := 0; i+1 < len(query); i += 2 {
		values.Set(query[i], query[i+1])
	}
	// These need no escaping in a query, and refs are easier to read with them.
	return "/-/" + page + "?" + strings.NewReplacer("%3A", ":", "%40", "@", "%2F", "/").Replace(values.Encode())
}
