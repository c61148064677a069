//go:build interop

package interop

import (
	"fmt"
	"math"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"mstore/internal/testkit/modeltest"
	"mstore/store"
	"mstore/sync"
)

// A webSite is a store, and a server for it.
type webSite struct {
	*testing.T
	store     *store.Store
	dir, host string
}

func newWebSite(t *testing.T, opts sync.ServerOptions) webSite {
	dir := t.TempDir()
	s, err := store.Open(t.Context(), dir)
	if err != nil {
		t.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server, err := sync.NewServer(t.Context(), s, listener, opts)
	if err != nil {
		t.Fatal(err)
	}
	ended := make(chan error)
	go func() { ended <- server.Serve(t.Context()) }()
	t.Cleanup(func() {
		if err := <-ended; err != nil {
			t.Error(err)
		}
		_ = s.Close()
	})
	return webSite{t, s, dir, listener.Addr().String()}
}

func (s webSite) add(ref, dir string, opts store.AddOptions) {
	s.Helper()
	if _, err := s.store.Add(s.Context(), dir, ref, opts); err != nil {
		s.Fatal(err)
	}
}

func TestWebPageInABrowser(t *testing.T) {
	const token = "a-token-for-reading"
	site, base := newWebSite(t, sync.ServerOptions{ReadToken: token}), modeltest.New(1, 12, 64)
	tuned := base.Tune(2, 2e-4, "layers.3.mlp.weight").Tune(3, 4e-3, "layers.7.mlp.weight").Dir(t)
	site.add("team/base:v1", base.Dir(t), store.AddOptions{})
	site.add("team/tuned:v1", tuned, store.AddOptions{})
	for _, path := range []string{"/", "/-/model?name=team/base", "/-/version?ref=team/base", "/-/diff", "/-/progress?of=sizes"} {
		response, err := http.Get("http://" + site.host + path)
		if err != nil || response.Body.Close() != nil || response.StatusCode != http.StatusUnauthorized {
			t.Fatalf("%s without the token: %v, %v", path, response, err)
		}
	}

	b := newBrowser(t, site.host)
	b.open("http://anyone:" + token + "@" + site.host)
	b.wantText("#models", "team/base", "team/tuned")
	b.inEveryLayout("overview")
	b.follow(click(`#models a[href$="name=team/tuned"]`))
	b.wantText("#versions", "v1", "team/base:v1")
	b.inEveryLayout("model")
	b.follow(click("td.version a"))
	b.inEveryLayout("version")
	b.follow(chromedp.SendKeys(chromedp.CSS("#tensors input[type=search]"), "layers.1*norm\r"))
	b.wantText("#tensors", "layers.11.norm.weight", "1–3 of 3")
	b.do(click("button.copy"))
	b.until(`document.querySelector("button.copy").textContent == "Copied"`)

	// The commands work as they are shown.
	commands, home := b.value(`[...document.querySelectorAll(".command code")].map((e) => e.textContent).join("\n")`), t.TempDir()
	shell := exec.CommandContext(t.Context(), "sh", "-ec", commands+"\nmstore checkout team/tuned:v1 ./out\ncp -RL hf/hub/*/snapshots/* ./hub")
	shell.Dir, shell.Env = home, []string{
		"PATH=" + os.Getenv("PATH") + ":" + filepath.Dir(os.Getenv("MSTORE_INTEROP_PYTHON")), "HOME=" + home, "HF_HOME=" + home + "/hf",
		"MSTORE_TOKEN=" + token, "HF_TOKEN=" + token, "HF_HUB_DISABLE_TELEMETRY=1", "HF_HUB_DISABLE_UPDATE_CHECK=1",
	}
	if out, err := shell.CombinedOutput(); err != nil || strings.Contains(commands, token) {
		t.Fatalf("%s\n%v\n%s", commands, err, out)
	}
	for _, dir := range []string{"tuned", "out", "hub"} {
		modeltest.WantSame(t, filepath.Join(home, dir), tuned)
	}

	b.follow(click(`.graph a[href^="/-/diff"]`))
	b.inEveryLayout("diff")
	checkHeatMap(b)
	b.follow(click(`[data-filter="layers.3.mlp.weight"]`))
	b.wantText("#tensors", "layers.3.mlp.weight", "1–1 of 1")

	file := filepath.Join(t.TempDir(), "diff.html")
	runMstore(t, "--store", site.dir, "diff", "team/base", "team/tuned", "--html", file)
	b = newBrowser(t, file)
	b.open("file://" + file)
	b.inEveryLayout("file")
	checkHeatMap(b)
}

// checkHeatMap expects layer 7 to have changed most, layer 3 a little, and no other.
func checkHeatMap(b browser) {
	b.Helper()
	colour := func(layer int) string {
		return b.value(fmt.Sprintf(`getComputedStyle(document.querySelectorAll(".cell")[%d]).backgroundImage`, layer))
	}
	none, little, most := colour(0), colour(3), colour(7)
	if none != colour(1) || none == little || none == most || little == most {
		b.Errorf("the colours are %s, %s and %s", none, little, most)
	}
	b.do(click("label:has(#by-s)"))
	b.wantText(".legend", "share of values")
	if colour(3) == little || colour(0) != none {
		b.Errorf("on another scale the colours are %s and %s", colour(0), colour(3))
	}
	b.value(`document.querySelector('[data-filter="layers.7.mlp.weight"]').dispatchEvent(new PointerEvent("pointerover", {bubbles: true}))`)
	b.wantText("#tip", "layers.7.mlp.weight", "relative norm", "64 × 512")
}

func TestWebPageShowsMarkupAsText(t *testing.T) {
	const markup = `"'><img src=x onerror=alert(1)><script>alert(2)</script></style></title>&amp;{{.}}`
	site, m := newWebSite(t, sync.ServerOptions{}), modeltest.New(1, 3, 8).Renamed(markup)
	m[1].Name += strings.Repeat(markup, 20)
	about := store.AddOptions{Message: markup, Labels: map[string]string{markup: strings.Repeat(markup, 50)}}
	site.add("m:a", m.Dir(t), about)
	// Also every mark that a cell can have.
	other := m.Tune(1, 1e-3)
	other[2].Name, other[3].Shape, other[4].Values[0] = markup+"layers.0.new", []int{512, 8}, float32(math.NaN())
	dir, file := other.Dir(t), `<img src=x onerror=alert(3)>.txt`
	if err := os.WriteFile(filepath.Join(dir, file), nil, 0o666); err != nil {
		t.Fatal(err)
	}
	site.add("m:b", dir, about)

	b := newBrowser(t, site.host)
	for page, wants := range map[string][]string{
		"model?name=m": {markup}, "version?ref=m": {markup, file}, "diff?a=m:a&b=m:b": {markup, file, "NaN or infinity", "not compared", "added", "removed"},
	} {
		b.open("http://" + site.host + "/-/" + page)
		b.wantText("main", wants...)
		b.value(`document.querySelector(".cell[title]")?.dispatchEvent(new PointerEvent("pointerover", {bubbles: true}))`)
		if got := b.value(`[document.images.length, document.scripts.length]`); got != "0,1" {
			t.Errorf("%s has %s images and scripts", page, got)
		}
		b.value(`document.getElementById("tip").hidden = true`)
		name, _, _ := strings.Cut(page, "?")
		b.inEveryLayout("markup-" + name)
	}
}

// wantSmall opens a page twice, and demands that it is small however large the store. It only logs the times.
func (b browser) wantSmall(url string) {
	b.Helper()
	const loaded = `Math.round(performance.getEntriesByType("navigation")[0].duration)`
	began := time.Now()
	b.do(chromedp.Navigate(url))
	first := time.Since(began)
	b.until(settled)
	whole := time.Since(began)
	b.open(url)
	b.until(loaded)
	elements, _ := strconv.Atoi(b.value(`document.querySelectorAll("*").length`))
	b.Logf("%s: shown in %d ms, complete in %d ms, again in %s ms; %d elements", url, first.Milliseconds(), whole.Milliseconds(), b.value(loaded), elements)
	if elements > 10_000 {
		b.Errorf("%s has %d elements", url, elements)
	}
}

func TestWebPageWithAThousandVersions(t *testing.T) {
	site, m, dir := newWebSite(t, sync.ServerOptions{}), modeltest.New(1, 4, 8), t.TempDir()
	for i := range 1000 {
		m = m.Tune(uint64(i), 2e-5)
		if err := m.Save(dir, "BF16"); err != nil {
			t.Fatal(err)
		}
		site.add(fmt.Sprint("run:step-", i), dir, store.AddOptions{})
	}
	b, url := newBrowser(t, site.host), "http://"+site.host
	for _, page := range []string{"/", "/-/version?ref=run:step-512", "/-/diff?a=run:step-0&b=run", "/-/model?name=run"} {
		b.wantSmall(url + page)
	}
	b.follow(click("a[rel=next]"))
	b.wantText("#versions", "step-899", "101–200 of 1,000")
	// The arcs are drawn apart from the rows, and must still meet the last.
	if off := b.value(`Math.abs(((e) => e[0].y + e[0].height / 2 - e[1].y - e[1].height / 2)(["circle", "tbody tr"].map(
		(s) => [...document.querySelectorAll(s)].pop().getBoundingClientRect()))) > 2`); off != "false" {
		t.Error("the last dot is not on the last row")
	}
	b.inEveryLayout("thousand")
}

func TestWebPageWithAQuarterMillionTensors(t *testing.T) {
	// With a token, which the page must also have while it waits for the server.
	site, m := newWebSite(t, sync.ServerOptions{ReadToken: "a-token"}), make(modeltest.Model, 250_000)
	for i := range m {
		name := fmt.Sprintf("model.layers.%d.mlp.experts.%d.%s_proj.weight", i%61, i/183, []string{"up", "gate", "down"}[i/61%3])
		m[i] = modeltest.Tensor{Name: name, Shape: []int{8}, Values: make([]float32, 8)}
	}
	m = m.Tune(1, 0.02)
	site.add("moe:a", m.Dir(t), store.AddOptions{})
	copy(m, m[:25_000].Tune(2, 2e-4))
	site.add("moe:b", m.Dir(t), store.AddOptions{})
	b, url := newBrowser(t, site.host), "http://anyone:a-token@"+site.host
	b.wantSmall(url)
	b.wantSmall(url + "/-/version?ref=moe")
	b.wantText("#tensors", "1–100 of 250,000")
	b.wantSmall(url + "/-/version?ref=moe&tensors=layers.60.*.1000.")
	b.wantText("#tensors", "1–3 of 3")
	b.wantSmall(url + "/-/diff?a=moe:a&b=moe:b")
	b.wantText("main", "mlp.experts.*.gate_proj.weight", "of 2,000,000")
	b.inEveryLayout("experts")
}
