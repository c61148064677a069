//go:build interop

package interop

import (
	"fmt"
	"slices"
	"strings"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"mstore/internal/lib/text"
	"mstore/internal/testkit/modeltest"
	"mstore/store"
	"mstore/sync"
)

func webMistakes(t webTest) {
	site, m := t.newSite(sync.ServerOptions{}), modeltest.New(1, 2, 8)
	site.addModel("smol:base", m)
	site.addModel("smol:instruct", m.Tune(1, 2e-4))
	b := site.open("/-/diff")
	b.do(chromedp.SendKeys(chromedp.CSS("[name=a]"), "smoll:base"))
	b.follow(chromedp.SendKeys(chromedp.CSS("[name=b]"), "smol instuct\r"))
	if got := b.value(`[...document.querySelectorAll(".sides input")].map((e) => e.value)`); got != "smoll:base,smol instuct" {
		t.Errorf("the form has %s", got)
	}
	b.wantAll(".near a:first-child", "smol:base", "smol:instruct")
	b.inEveryLayout("mistake")
	b.follow(click(".near a"))
	b.follow(click(".near a"))
	b.wantText("#counts", "Tensors changed")

	b.open(site.url("/smol"))
	b.wantText("#versions", "base", "instruct")
	b.open(site.url("/smool"))
	b.inEveryLayout("not-found")
	b.follow(click(".near a"))
	b.wantAll("h1", "smol")
}

func webManyFineTunes(t webTest) {
	site, base := t.newSite(sync.ServerOptions{}), modeltest.New(1, 2, 64).Rounded()
	site.addModel("base:v1", base)
	site.add("base:q8_0", base.QuantisedDir(t, modeltest.Q8), store.AddOptions{Base: "base:v1"})
	tuned := []string{"base:q8_0"}
	for i := range 13 {
		tuned = append(tuned, fmt.Sprintf("tuned-%d:v1", i))
		site.add(tuned[i+1], base.Tune(uint64(i), 1e-4*float64(1+i)).Dir(t), store.AddOptions{Base: "base:v1"})
	}
	link := modeltest.New(7, 2, 64)
	for i := range 6 { // a line too long to fit across the window
		link = link.Tune(uint64(100+i), 2e-5)
		site.addModel(fmt.Sprint("chain:", i), link)
	}
	b := site.open("/")
	b.inEveryLayout("overview")
	b.wantAll(`#models [data-label="based on"]`, slices.Repeat([]string{"base:v1"}, 13)...)
	b.follow(click(`#models th a[href*="sort=-stored"]`))
	b.follow(click(`#models th a[href*="sort=stored"]`))
	if names := b.texts("#models .name"); names[0] != "tuned-0" || slices.Index(names, "tuned-12") < 10 {
		t.Errorf("from the smallest, the models are %q", names)
	}
	b.follow(click("#graph .more"))
	b.wantAll("#dependents .name", tuned...)

	b.open(site.url("/base"))
	b.wantAll("#dependents .name", tuned...)
	usage, err := site.store.Usage(t.Context(), "base")
	t.must(err)
	b.wantText("#dependents tbody tr", "derived copy", text.Bytes(usage.Models[0].Versions[1].StoredBytes))
	b.wantText("#dependents tbody tr + tr", "delta")
	b.inEveryLayout("fine-tunes")
}

func webPlotAndHistory(t webTest) {
	site, m := t.newSite(sync.ServerOptions{}), modeltest.New(1, 1, 8)
	for i, loss := range []string{"3", "1.5", "nan", "2"} {
		labels := map[string]string{"loss": loss, "accuracy": fmt.Sprint(i), "stage": "early"}
		site.add(fmt.Sprint("run:step-", 100*(i+1)), m.Tune(uint64(i), 2e-4).Dir(t), store.AddOptions{Labels: labels, Message: "a checkpoint"})
	}
	ctx := store.WithWho(t.Context(), "ada")
	_, err := site.store.Remove(ctx, []string{"run:step-100"}, store.RemoveOptions{})
	t.must(err)
	_, err = site.store.Undo(ctx, "run", store.UndoOptions{})
	t.must(err)

	b := site.open("/run")
	b.wantText("#history tbody tr + tr", "ada", "remove", "step-100", "undone by 6")
	b.wantAll("#plot .switch a", "accuracy", "loss")
	b.wantText("#plot", "lowest is 1.5 at run:step-200", "NaN or infinite in 1 version")
	if got := b.value(`[...document.querySelectorAll("#plot circle")].map((e) => Math.round(e.getBoundingClientRect().y)).map((y, _, all) => y - all[0])`); got != "0,200,133" {
		t.Errorf("the losses 3, 1.5 and 2 are drawn at %s", got)
	}
	b.inEveryLayout("model")
	b.follow(click(`#versions th a[href*="sort=label"]`))
	b.wantAll("#versions .plotted", "1.5", "2", "3", "nan")
	b.follow(click(`#plot a[href*="plot=accuracy"]`))
	b.follow(click("#plot a:last-of-type circle"))
	b.wantText(".title", "step-400")
}

func webSizesAfterGC(t webTest) {
	site := t.newSite(sync.ServerOptions{})
	site.addModel("kept", modeltest.New(1, 1, 8))
	site.addModel("gone", modeltest.New(2, 4, 64))
	runMstore(t.T, "--store", site.dir, "rm", "gone:latest")
	b := site.open("/")
	b.wantText("#garbage", "mstore gc")
	runMstore(t.T, "--store", site.dir, "gc")
	usage, err := site.store.Usage(t.Context(), "")
	t.must(err)
	b.open(site.url("/"))
	if len(b.texts("#pending")) > 0 { // a slow machine shows the old sizes, and says so
		b.until(`document.getElementById("pending").innerText.startsWith("Done")`)
		b.open(site.url("/"))
	}
	b.wantAll("dd.stored, #garbage", text.Bytes(usage.StoredBytes))
}

func webEmpty(t webTest) {
	for opts, advises := range map[sync.ServerOptions]bool{{}: true, {ReadOnly: true}: false, {ReadToken: "a-token"}: false} {
		b := t.newSite(opts).open("/")
		if opts.ReadToken != "" {
			b.signIn(opts.ReadToken)
		}
		if got := b.texts("main")[0]; strings.Contains(got, "mstore push") != advises || !strings.Contains(got, "no models") {
			t.Errorf("with %+v, the page says %s", opts, got)
		}
	}
}

// webKeyboardAlone goes through every page in a narrow window, and never uses a pointer.
func webKeyboardAlone(t webTest) {
	site, m := t.newSite(sync.ServerOptions{ReadToken: "a-token"}), modeltest.New(1, 8, 32)
	site.addModel("base:v1", m)
	site.addModel("tuned:v1", m.Tune(1, 2e-4))
	b := site.newBrowser()
	b.resize(phoneWidth, 700, "light")
	b.open(site.url("/"))
	enter := func(selector, text string) {
		t.Helper()
		b.tabTo(selector)
		b.follow(press(text + kb.Enter))
	}
	enter("[name=token]", "a-token")
	enter(`#models th a[href*="sort=-name"]`, "")
	b.wantAll("#models .name", "tuned", "base")
	enter("#models .name a", "")
	enter("#versions .name a", "")
	enter("#tensors [type=search]", "layers.1*norm")
	b.wantAll(listedTensors, "layers.1.norm.weight")
	enter("#files .name a", "")
	b.wantText("#file", "model_type")
	enter(".crumbs a + a", "")
	enter(".title .button", "")
	enter("button[value=m]", "")
	enter("button.cell", kb.ArrowRight+kb.ArrowDown)
	b.wantAll(listedTensors, "layers.1.norm.weight")
	enter("#account button", "")
	b.wantAll("h1", "Sign in")
}
