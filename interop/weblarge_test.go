//go:build interop

package interop

import (
	"fmt"
	"strconv"
	"time"

	"github.com/chromedp/chromedp"

	"mstore/internal/testkit/modeltest"
	"mstore/store"
	"mstore/sync"
)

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

func webWithAThousandVersions(t webTest) {
	site, m, dir := t.newSite(sync.ServerOptions{}), modeltest.New(1, 4, 8), t.TempDir()
	for i := range 1000 {
		m = m.Tune(uint64(i), 2e-5)
		if err := m.Save(dir, "BF16"); err != nil {
			t.Fatal(err)
		}
		site.add(fmt.Sprint("run:step-", i), dir, store.AddOptions{Labels: map[string]string{"loss": fmt.Sprint(1 + 50/float64(20+i) + float64(i%7)/100)}})
	}
	b, url := site.newBrowser(), "http://"+site.host
	for _, page := range []string{"/", "/-/version?ref=run:step-512", "/-/diff?a=run:step-0&b=run", "/-/model?name=run"} {
		b.wantSmall(url + page)
	}
	b.follow(click("#versions a[rel=next]"))
	b.wantText("#versions", "step-974", "26–50 of 1,000")
	b.inEveryLayout("thousand")
}

func webWithAQuarterMillionTensors(t webTest) {
	// With a token, which the page must also have while it waits for the server.
	site, m := t.newSite(sync.ServerOptions{ReadToken: "a-token"}), make(modeltest.Model, 250_000)
	for i := range m {
		name := fmt.Sprintf("model.layers.%d.mlp.experts.%d.%s_proj.weight", i%61, i/183, []string{"up", "gate", "down"}[i/61%3])
		m[i] = modeltest.Tensor{Name: name, Shape: []int{8}, Values: make([]float32, 8)}
	}
	m = m.Tune(1, 0.02)
	site.add("moe:a", m.Dir(t.T), store.AddOptions{})
	copy(m, m[:25_000].Tune(2, 2e-4))
	site.add("moe:b", m.Dir(t.T), store.AddOptions{})
	b, url := site.newBrowser(), site.url("")
	b.do(chromedp.Navigate("http://anyone:a-token@" + site.host))
	b.until(`location.pathname == "/" && document.getElementById("models") && ` + settled)
	b.wantSmall(url)
	b.wantSmall(url + "/-/version?ref=moe")
	b.wantText("#tensors", "1–100 of 250,000")
	b.wantSmall(url + "/-/version?ref=moe&tensors=layers.60.*.1000.")
	b.wantText("#tensors", "1–3 of 3")
	b.wantSmall(url + "/-/diff?a=moe:a&b=moe:b")
	b.wantText("main", "mlp.experts.*.gate_proj.weight", "of 2,000,000")
	b.inEveryLayout("experts")
}
