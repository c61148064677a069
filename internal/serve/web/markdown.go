package web

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"html/template"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/microcosm-cc/bluemonday"
	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/extension"
	markdownhtml "github.com/yuin/goldmark/renderer/html"
	"golang.org/x/net/html"
)

// A little Markdown can stand for very much, since short rows of a table are filled
// up and one address may serve every link. What exceeds these is shown as plain text.
const (
	maxMarkup     = 1 << 20
	maxLines      = 10_000
	maxTableCells = 20_000
	maxSearched   = 100 << 20 // bytes
)

// The policy lets no id, class or style through, so a card cannot pose as a part of the page.
var markdownPolicy = sync.OnceValue(func() *bluemonday.Policy {
	p := bluemonday.NewPolicy()
	p.AllowElements(strings.Fields(`h1 h2 h3 h4 h5 h6 p div br hr blockquote pre code kbd b strong i em del sub sup
		ul ol li dl dt dd table caption thead tbody tr th td details summary`)...)
	p.AllowAttrs("colspan", "rowspan", "start").Matching(regexp.MustCompile(`^\d{1,3}$`)).OnElements("th", "td", "ol")
	p.AllowAttrs("align").Matching(bluemonday.CellAlign).OnElements("th", "td")
	p.AllowAttrs("href").OnElements("a")
	p.AllowStandardURLs()
	return p.RequireNoReferrerOnFullyQualifiedLinks(true)
})

var frontMatter = regexp.MustCompile(`(?s)^\s*---[ \t\r]*\n(.*?\n)?---[ \t\r]*(\n|$)`)

func cutFrontMatter(text string) (front, body string) {
	m := frontMatter.FindStringSubmatch(text)
	if m == nil {
		return "", text
	}
	return m[1], text[len(m[0]):]
}

// renderMarkdown returns markup that loads and runs nothing, or none if there would be
// too much. fileLink gives the address for a link to a file beside this one.
func renderMarkdown(text string, fileLink func(string) string) template.HTML {
	if isTooDense(text) {
		return ""
	}
	table := extension.NewTable(extension.WithTableCellAlignMethod(extension.TableCellAlignAttribute))
	// Cards are full of HTML, which the policy then reduces to what it allows.
	markdown := goldmark.New(goldmark.WithExtensions(table, extension.Strikethrough, extension.Linkify), goldmark.WithRendererOptions(markdownhtml.WithUnsafe()))
	var raw limitedBuffer
	if markdown.Convert([]byte(text), bufio.NewWriter(&raw)) != nil {
		return ""
	}
	tidy, ok := tidyMarkup(raw.data, fileLink)
	if !ok {
		return ""
	}
	return template.HTML(markdownPolicy().Sanitize(tidy))
}

// isTooDense finds what would take the parser far more time or memory than its length suggests.
// From each mark that can open something, it may search the rest of the paragraph.
func isTooDense(text string) bool {
	var cells, searched, widest, marks int64
	for line := range strings.Lines(text) {
		if strings.Trim(line, " \t\r\n") == "" {
			widest, marks = 0, 0
		}
		widest = max(widest, int64(strings.Count(line, "|")))
		for _, mark := range []string{"[", "*", "_", "~", "`", "<", ">", "- ", "+ ", ". ", ") ", "\t"} {
			marks += int64(strings.Count(line, mark))
		}
		cells, searched = cells+widest, searched+marks*int64(len(line))
	}
	return strings.Count(text, "\n") > maxLines || cells > maxTableCells || searched > maxSearched
}

type limitedBuffer struct{ data []byte }

func (b *limitedBuffer) Write(p []byte) (int, error) {
	if len(b.data)+len(p) > maxMarkup {
		return 0, errors.New("too much markup")
	}
	b.data = append(b.data, p...)
	return len(p), nil
}

// tidyMarkup makes each image a link, points relative links at the version's files, and closes
// exactly the elements that were opened, so that none takes in the rest of the page.
func tidyMarkup(markup []byte, fileLink func(string) string) (_ string, ok bool) {
	const maxDepth = 200
	var out strings.Builder
	var open []string
	closeFrom := func(depth int) {
		for _, name := range slices.Backward(open[depth:]) {
			out.WriteString("</" + name + ">")
		}
		open = open[:depth]
	}
	tokens := html.NewTokenizer(bytes.NewReader(markup))
	for tokens.Next() != html.ErrorToken {
		t := tokens.Token()
		switch {
		case t.Type == html.TextToken:
			out.WriteString(t.String())
		case t.Type == html.EndTagToken:
			for depth, name := range slices.Backward(open) {
				if name == t.Data {
					closeFrom(depth)
					break
				}
			}
		case t.Type != html.StartTagToken && t.Type != html.SelfClosingTagToken:
		case t.Data == "img":
			out.WriteString(imageLink(t, fileLink, slices.Contains(open, "a")))
		default:
			if t.Data == "a" {
				t.Attr = []html.Attribute{{Key: "href", Val: linkTarget(attribute(t, "href"), fileLink)}}
			}
			if t.Data != "br" && t.Data != "hr" {
				t.Type, open = html.StartTagToken, append(open, t.Data)
			}
			out.WriteString(t.String())
		}
		if len(open) > maxDepth || out.Len() > maxMarkup {
			return "", false
		}
	}
	closeFrom(0)
	return out.String(), true
}

func attribute(t html.Token, key string) string {
	for _, a := range t.Attr {
		if a.Key == key {
			return a.Val
		}
	}
	return ""
}

func imageLink(image html.Token, fileLink func(string) string, inLink bool) string {
	source := attribute(image, "src")
	label := html.EscapeString("[image: " + clip(cmp.Or(attribute(image, "alt"), path.Base(source)), 80) + "]")
	if inLink {
		return label
	}
	return `<a href="` + html.EscapeString(linkTarget(source, fileLink)) + `">` + label + "</a>"
}

// linkTarget returns "" for a link that means nothing here, which the policy turns into text.
func linkTarget(href string, fileLink func(string) string) string {
	u, err := url.Parse(strings.TrimSpace(href))
	switch {
	case err == nil && u.IsAbs():
		return u.String()
	case err != nil || u.Host != "" || u.Path == "" || path.IsAbs(u.Path):
		return ""
	}
	return fileLink(u.Path)
}
