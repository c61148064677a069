package web

import (
	"net/url"
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/html"
)

func rendered(text string) string {
	return strings.TrimSpace(string(renderMarkdown(text, func(name string) string { return link("file", "path", name) })))
}

func TestMarkdown(t *testing.T) {
	for text, want := range map[string]string{
		"# A *b*":                                    "<h1>A <em>b</em></h1>",
		"[x](https://example.com/?a&b)":              `<p><a href="https://example.com/?a&amp;b" rel="nofollow noreferrer">x</a></p>`,
		"[x](docs/a%20b.md#top)":                     `<p><a href="/-/file?path=docs/a+b.md" rel="nofollow">x</a></p>`,
		"[x](javascript:alert(1)) [y](/logout)":      "<p>x y</p>",
		"![a plot](https://example.com/p.png)":       `<p><a href="https://example.com/p.png" rel="nofollow noreferrer">[image: a plot]</a></p>`,
		`<div id="tip" style="top:0"><table><td>x`:   "<div><table><td>x</td></table></div>",
		"</div></section>x<script>alert(1)</script>": "x",
		"`<b>` <form><input name=token></form>":      "<p><code>&lt;b&gt;</code> </p>",
	} {
		if got := rendered(text); got != want {
			t.Errorf("%s\n got %s\nwant %s", text, got, want)
		}
	}
	if front, body := cutFrontMatter("---\r\nlicense: mit\r\n---\r\n# A\n---\n"); front != "license: mit\r\n" || body != "# A\n---\n" {
		t.Errorf("cut into %q and %q", front, body)
	}
}

func TestMarkdownThatWouldSwellIsLeftAsText(t *testing.T) {
	repeat := strings.Repeat
	for name, text := range map[string]string{
		"short rows":  repeat("|a", 9000) + "|\n" + repeat("|-", 9000) + "|\n" + repeat("x\n", 9000),
		"one address": "[a]: http://a/" + repeat("a", 9000) + "\n\n" + repeat("[a]\n\n", 9000),
		"headings":    repeat("a\n=\n", 60_000),
		"nesting":     repeat("<b>", 9000),
		"quotes":      repeat(">", 100_000),
		"brackets":    repeat("[a](", 50_000),
		"lists":       repeat("- ", 50_000) + "a",
		"in a row":    "|" + repeat("[a](", 50_000),
	} {
		if got := rendered(text); got != "" {
			t.Errorf("%s: %d bytes became %d", name, len(text), len(got))
		}
	}
	if table := "| a | b |\n| - | - |\n" + repeat("| **1** | [2](x) |\n", 1000); !strings.Contains(rendered(table), "<table>") {
		t.Error("a long table of results is not drawn")
	}
}

func FuzzMarkdown(f *testing.F) {
	f.Add("![a](x) <svg><a href=' javascript:x' onclick=y><style></a>\n\n| a |\n|:-:|\n<textarea><img src=//a>")
	f.Fuzz(func(t *testing.T, text string) {
		page, err := html.Parse(strings.NewReader("<main><article>" + rendered(text) + "</article><footer></footer></main>"))
		if err != nil {
			t.Skip(err)
		}
		for n := range page.Descendants() {
			if n.Type == html.ElementNode && slices.Contains(strings.Fields("script style img svg iframe form input link meta object"), n.Data) {
				t.Errorf("there is a %s", n.Data)
			}
			if n.Type == html.ElementNode && n.Data == "footer" && (n.Parent.Data != "main" || n.FirstChild != nil) {
				t.Errorf("what follows the card is inside a %s", n.Parent.Data)
			}
			for _, a := range n.Attr {
				u, _ := url.Parse(a.Val)
				isLink := a.Key == "href" && u != nil && slices.Contains([]string{"", "http", "https", "mailto"}, u.Scheme)
				if !isLink && !slices.Contains(strings.Fields("rel align colspan rowspan start"), a.Key) {
					t.Errorf("there is %s=%q", a.Key, a.Val)
				}
			}
		}
	})
}
