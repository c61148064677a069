//go:build interop

package interop

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	cdpbrowser "github.com/chromedp/cdproto/browser"
	"github.com/chromedp/chromedp"

	"mstore/internal/testkit/modeltest"
	"mstore/store"
	"mstore/sync"
)

// download clicks a link, and returns the file that the browser saves under a name.
func (b browser) download(link chromedp.CSS, name string) string {
	b.Helper()
	dir := b.TempDir()
	if _, err := chromedp.CallBrowser(b.ctx, cdpbrowser.SetDownloadBehavior, cdpbrowser.SetDownloadBehaviorParams{
		Behavior: "allow", DownloadPath: dir, BrowserContextID: chromedp.FromContext(b.ctx).BrowserContextID,
	}); err != nil {
		b.Fatal(err)
	}
	b.do(click(link))
	for end := time.Now().Add(3 * time.Minute); ; time.Sleep(20 * time.Millisecond) {
		if data, err := os.ReadFile(filepath.Join(dir, name)); len(data) > 0 {
			return string(data)
		} else if time.Now().After(end) {
			b.Fatal(err)
		}
	}
}

func webFiles(t webTest) {
	const script, odd = `<script>document.title = "ran"</script>`, "a b/#100% & more?.txt"
	site, m := t.newSite(sync.ServerOptions{ReadToken: "a-token"}), modeltest.New(1, 2, 8)
	files := map[string]string{"page.html": script, "image.svg": `<svg xmlns="http://www.w3.org/2000/svg">` + script + "</svg>", odd: "odd"}
	site.addFiles("team/m:v1", m, files)
	b := site.open("/team/m:v1")
	b.signIn("a-token")
	b.inEveryLayout("version")
	for name, want := range map[string]string{"model.safetensors": string(m.Safetensors("BF16")), "page.html": script, "image.svg": files["image.svg"]} {
		if got := b.download(chromedp.CSS(`[aria-label="Download `+name+`"]`), name); got != want {
			t.Errorf("%s arrives as %.100q", name, got)
		}
		b.wantText("#files", name) // the page has stayed
	}
	for link, want := range map[string]string{"config.json": `"model_type": "test"`, "model.safetensors": "not text", "page.html": script, "image.svg": script, ".txt": "odd"} {
		b.open(site.url("/team/m:v1"))
		b.follow(click(chromedp.CSS(`#files .name a[href*="` + link + `"]`)))
		b.wantText("#file", want)
		if got := b.value(`[document.title == "ran", document.scripts.length, document.querySelectorAll("main svg").length]`); got != "false,1,0" {
			t.Errorf("%s has become part of the page: %s", link, got)
		}
		if link == ".txt" && b.value(`(() => { const r = new XMLHttpRequest(); r.open("GET", document.querySelector("a.primary").href, false); r.send(); return r.response })()`) != "odd" {
			t.Errorf("%s cannot be downloaded", odd)
		}
	}
	b.inEveryLayout("file")
}

func webCard(t webTest) {
	const card = "---\nlicense: mit\n---\n# Title\n\nSome **bold** text and [a guide](docs/guide.md).\n\n" +
		"![remote](http://127.0.0.1:1/a.png) <img src=http://127.0.0.1:1/b.png onerror=alert(1)> <script>alert(2)</script>\n\n" +
		"<style>body { display: none }</style><iframe src=/></iframe><form action=/logout><input name=token></form>\n\n" +
		"| Task | Score |\n| --- | ---: |\n| a_very_long_name_of_a_task_that_is_wider_than_any_phone_is | 0.5 |\n\n```python\nif a < b: pass\n```\n\n<div id=pending><table><td><a href=x>"
	site := t.newSite(sync.ServerOptions{})
	site.addFiles("m:v1", modeltest.New(1, 1, 4), map[string]string{"README.md": card, "docs/guide.md": "## The guide\n[back](../README.md)"})
	b := site.open("/m")
	b.wantAll("#card :is(h1, strong, th, article pre)", "Title", "bold", "Task", "Score", "if a < b: pass")
	b.wantText("#card", "[image: remote]")
	b.wantAll("#card :is(img, script, style, iframe, form, input, [id], [onerror]), #card #history")
	b.inEveryLayout("card")
	b.follow(click(`#card a[href*="guide.md"]`))
	b.wantAll("article h2", "The guide")
	b.follow(click("article a"))
	b.follow(click(`a[href$="source"]`))
	b.wantText("#file", "license: mit", "<script>alert(2)</script>")
}

// webCommands runs the commands as they are shown.
func webCommands(t webTest) {
	const token = "a-token-for-reading"
	site, m := t.newSite(sync.ServerOptions{ReadToken: token}), modeltest.New(1, 0, 4)
	m[0].Name = "transformer.wte.weight"
	dir := site.addFiles("team/lm:v1", m, map[string]string{
		"config.json": `{"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"], "n_layer": 0, "n_embd": 512, "n_head": 8, "vocab_size": 8}`,
	})
	site.add("team/q:q8_0", modeltest.New(2, 1, 4).QuantisedDir(t, modeltest.Q8), store.AddOptions{})
	b := site.open("/team/lm:v1")
	b.signIn(token)
	b.do(click("button.copy"))
	b.until(`document.querySelector("button.copy").textContent == "Copied"`)
	b.wantAll("#pull dt", "Into a folder", "Into your store", "With hf", "In Python", "With transformers")

	python := b.texts("[data-language=python]") // each must work by itself, and the second sets its address before any import
	program := python[1] + "\n" + python[0] + "\nassert (model.lm_head.weight.float() == tensors['transformer.wte.weight'].float()).all()"
	commands, home := strings.Join(b.texts("[data-language=sh]"), "\n"), t.TempDir()
	packages, err := filepath.Abs("../python")
	t.must(err)
	shell := exec.CommandContext(t.Context(), "sh", "-ec", commands+`
		mstore checkout team/lm:v1 ./out
		cp -RL hf/hub/*/snapshots/* ./hub
		MSTORE_BINARY=$(command -v mstore) HF_HOME=$HOME/other python -c "$0"`, program)
	shell.Dir, shell.Env = home, []string{
		"PATH=" + filepath.Dir(os.Getenv("MSTORE_INTEROP_PYTHON")) + ":" + os.Getenv("PATH"), "HOME=" + home, "HF_HOME=" + home + "/hf", "PYTHONPATH=" + packages,
		"MSTORE_TOKEN=" + token, "HF_TOKEN=" + token, "HF_HUB_DISABLE_TELEMETRY=1", "HF_HUB_DISABLE_UPDATE_CHECK=1",
	}
	if out, err := shell.CombinedOutput(); err != nil || strings.Contains(commands+program, token) {
		t.Fatalf("%s\n%s\n%v\n%s", commands, program, err, out)
	}
	for _, got := range []string{"lm", "out", "hub"} {
		modeltest.WantSame(t, filepath.Join(home, got), dir)
	}
	b.open(site.url("/team/q:q8_0"))
	b.wantAll("#pull dt", "Into a folder", "Into your store", "With hf", "In Python") // ollama cannot send the token
	open := t.newSite(sync.ServerOptions{})
	open.add("q:q8_0", modeltest.New(2, 1, 4).QuantisedDir(t, modeltest.Q8), store.AddOptions{})
	open.open("/q:q8_0").wantText("#pull", fmt.Sprintf("ollama pull --insecure %s/library/q:q8_0", open.host))
}

func webUsersText(t webTest) {
	const persian, emoji = "نمی\u200cخواهم", "👩\u200d🔬"
	long := strings.Repeat(strings.Repeat("folder", 10)+"/", 8) + persian + emoji + ".txt"
	site, m := t.newSite(sync.ServerOptions{}), modeltest.New(1, 1, 4).Renamed(strings.Repeat("wrapper_", 40)+persian+".")
	name := strings.Repeat("long", 29)
	site.addModel(name+":a", m)
	site.addFiles(name+":"+name, m.Tune(1, 2e-4), map[string]string{long: persian})
	_, err := site.store.Label(t.Context(), name, store.LabelOptions{Message: new(persian + emoji), Set: map[string]string{"stage": "candidate", "by": emoji}})
	t.must(err)
	b := site.newBrowser()
	b.resize(phoneWidth, 700, "light")
	for page, wants := range map[string][]string{
		"/": {name + ":" + name}, "/" + name: {persian + emoji, "stage=candidate", "by=" + emoji}, "/-/version?ref=" + name: {long, m[0].Name},
		"/-/diff?a=" + name + ":a&b=" + name: {long, m[0].Name},
	} {
		b.open(site.url(page))
		b.wantText("main", wants...)
		if text := b.texts("main")[0]; strings.Contains(text, `\u`) {
			t.Errorf("%s has escapes:\n%s", page, text)
		}
		b.inEveryLayout("long-" + strings.Trim(page[:min(len(page), 7)], "/-"))
	}
}

func webShowsMarkupAsText(t webTest) {
	const markup = `"'><img src=x onerror=alert(1)><script>alert(2)</script></style></title>&amp;{{.}}`
	site, m := t.newSite(sync.ServerOptions{}), modeltest.New(1, 3, 8).Renamed(markup)
	m[1].Name += strings.Repeat(markup, 20)
	about := store.AddOptions{Message: markup, Labels: map[string]string{markup: strings.Repeat(markup, 50)}}
	site.add("m:a", m.Dir(t.T), about)
	// Also every mark that a cell can have.
	other := m.Tune(1, 1e-3)
	other[2].Name, other[3].Shape, other[4].Values[0] = markup+"layers.0.new", []int{512, 8}, float32(math.NaN())
	dir, file := other.Dir(t.T), `<img src=x onerror=alert(3)>.txt`
	if err := os.WriteFile(filepath.Join(dir, file), nil, 0o666); err != nil {
		t.Fatal(err)
	}
	site.add("m:b", dir, about)

	b := site.newBrowser()
	for page, wants := range map[string][]string{
		"model?name=m": {markup}, "version?ref=m": {markup, file}, "diff?a=m:a&b=m:b": {markup, file, "NaN or infinity", "not compared", "added", "removed"},
	} {
		b.open("http://" + site.host + "/-/" + page)
		b.wantText("main", wants...)
		b.value(`document.querySelector("button.cell")?.dispatchEvent(new PointerEvent("pointerover", {bubbles: true}))`)
		if got := b.value(`[document.images.length, document.scripts.length]`); got != "0,1" {
			t.Errorf("%s has %s images and scripts", page, got)
		}
		b.value(`document.getElementById("tip").hidden = true`)
		name, _, _ := strings.Cut(page, "?")
		b.inEveryLayout("markup-" + name)
	}
}
