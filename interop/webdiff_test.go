//go:build interop

package interop

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"mstore/internal/testkit/modeltest"
	"mstore/sync"
)

// compare adds two models, and checks their comparison as the server has it and as a file has it.
// choose does something in the comparison, and waits for the outcome.
func (t webTest) compare(from, to modeltest.Model, check func(b browser, choose func(chromedp.Action[chromedp.Void]), terminal string)) webSite {
	site, file := t.newSite(sync.ServerOptions{}), filepath.Join(t.TempDir(), "diff.html")
	site.addModel("m:a", from)
	site.addModel("m:b", to)
	terminal := string(runMstore(t.T, "--store", site.dir, "diff", "m:a", "m:b", "--html", file))
	b := site.open("/-/diff?a=m:a&b=m:b")
	check(b, b.follow, terminal)
	b = newBrowser(t.T, t.chromium, file)
	b.open("file://" + file)
	check(b, func(step chromedp.Action[chromedp.Void]) { b.do(step) }, terminal)
	return site
}

func cell(name string) chromedp.CSS {
	return chromedp.CSS(fmt.Sprintf(`.cell:is([title^="%s\a"], [data-tip^="%[1]s\a"])`, name))
}

const listedTensors = "#tensors td.name code"

// webLayers wants each layer's figures to be those of the terminal.
func webLayers(t webTest) {
	base := modeltest.New(1, 4, 16)
	t.compare(base, base.Tune(2, 2e-4).Tune(3, 4e-3, "layers.2.mlp.weight"), func(b browser, _ func(chromedp.Action[chromedp.Void]), terminal string) {
		rows := b.texts("#layers tbody tr")
		for _, row := range rows {
			f := strings.Fields(regexp.QuoteMeta(row))
			if !regexp.MustCompile(fmt.Sprintf(`(?m)^%s +%s +%s +%s `, f[0], f[2], f[3], f[1])).MatchString(terminal) || len(rows) != 5 {
				t.Errorf("%q, one of %d, is not in\n%s", row, len(rows), terminal)
			}
		}
		b.inEveryLayout("diff-" + b.value("location.protocol.slice(0, -1)"))
	})
}

// webCells has names that contain one another, cells of many experts, and a cell that has not changed.
func webCells(t webTest) {
	var base modeltest.Model
	var experts []string
	add := func(name string) {
		base = append(base, modeltest.Tensor{Name: name, Shape: []int{2}, Values: []float32{1, 2}})
	}
	for _, name := range strings.Fields("l.0.w l.1.w l.1.w2 l.11.w xl.1.w w") {
		add(name)
	}
	for i := range 50 {
		experts = append(experts, fmt.Sprintf("l.1.e.%d.w", i))
		add(experts[i])
		add(fmt.Sprintf("l.11.e.%d.w", i))
	}
	tuned := base.Tune(1, 0.5)
	tuned[0] = base[0]
	t.compare(base, tuned, func(b browser, choose func(chromedp.Action[chromedp.Void]), _ string) {
		for _, name := range []string{"l.1.w", "w", "l.0.w"} {
			choose(click(cell(name)))
			b.wantAll(listedTensors, name)
		}
		b.wantText("#tensors", "identical")
		choose(click(cell("l.1.e.*.w")))
		if got := b.texts(listedTensors); !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(experts))) {
			t.Errorf("the experts' cell lists %q", got)
		}
		choose(click("#tensors .head > :is(a, button)"))
		if got := b.texts(listedTensors); len(got) < 100 || slices.Contains(got, "l.0.w") {
			t.Errorf("all that differ are %q", got)
		}

		b.tabTo("button.cell")
		b.do(press(kb.ArrowUp + kb.ArrowUp + kb.Home + kb.ArrowDown + kb.End + kb.ArrowLeft))
		b.wantText("#tip", "l.1.w", "relative norm")
		choose(press(kb.Enter))
		b.wantAll(listedTensors, "l.1.w")
		b.do(press(kb.ArrowRight)) // the focus has stayed on the map
		choose(press(" "))
		b.wantAll(listedTensors, "l.11.w")

		b.resize(phoneWidth, 700, "light")
		choose(chromedp.Tap(cell("l.1.w2")))
		b.until(`document.querySelector("#tensors h2").innerText == "l.1.w2"`)
		b.wantAll(listedTensors, "l.1.w2")
	})
}

func webMeasure(t webTest) {
	tensor := func(name string, values ...float32) modeltest.Tensor {
		return modeltest.Tensor{Name: name, Shape: []int{4}, Values: values}
	}
	const norm, share, largest = "l.0.w", "l.1.w", "l.2.w" // each leads by one measure
	from := modeltest.Model{tensor(norm, 1, 0, 0, 0), tensor(share, 8, 8, 8, 8), tensor(largest, 128, 128, 128, 128), tensor("l.3.w", 1, 1, 1, 1)}
	to := modeltest.Model{tensor(norm, 3, 0, 0, 0), tensor(share, 9, 9, 9, 9), tensor(largest, 136, 136, 128, 128), from[3]}
	var served *browser
	site := t.compare(from, to, func(b browser, choose func(chromedp.Action[chromedp.Void]), _ string) {
		colour := func(name string) string {
			return b.value("getComputedStyle(document.querySelector(String.raw`" + string(cell(name)) + "`)).backgroundImage")
		}
		b.wantAll(listedTensors, norm, share, largest)
		most, none := colour(norm), colour("l.3.w")
		choose(click("[name=by][value=s]"))
		b.wantAll(listedTensors, share, largest, norm)
		b.wantText(".legend", "share of values")
		if colour(share) != most || colour(norm) == most || colour(norm) == none || colour("l.3.w") != none {
			t.Errorf("by share, the colours are %s and %s", colour(share), colour(norm))
		}
		choose(click("button[name=by][value=m]"))
		choose(click(cell(share)))
		choose(click("#tensors .head > :is(a, button)"))
		b.follow(chromedp.Reload())
		b.wantAll(listedTensors, largest, norm, share)
		b.wantAll("[aria-pressed=true]", "Largest change")
		if served == nil {
			served = &b
		}
	})
	served.open(site.url("/-/diff?a=m:b&b=m:a"))
	served.wantAll("[aria-pressed=true]", "Largest change")
}

func webGrownAndRenamed(t webTest) {
	from := modeltest.New(1, 2, 8)
	to := slices.Clone(from)
	to[0].Shape, to[0].Values = []int{20, 512}, append(to[0].Values, make([]float32, 4*512)...)
	to[1].Name, to[2].Name = "module."+to[1].Name, "module."+to[2].Name
	t.compare(from, to[:4], func(b browser, _ func(chromedp.Action[chromedp.Void]), terminal string) {
		counts := strings.Fields(strings.Join(b.texts("#counts dd"), " changed, "))
		if want := "tensors: " + strings.Join(counts, " ") + "\n"; !strings.Contains(terminal, want) || counts[0] != "1" {
			t.Errorf("the page says %q, and the terminal\n%s", want, terminal)
		}
		look := func(name string) string {
			return b.value("((e) => getComputedStyle(e).boxShadow + getComputedStyle(e, '::after').content)(document.querySelector(String.raw`" + string(cell(name)) + "`))")
		}
		if look("embed.weight") == look("layers.1.mlp.weight") {
			t.Error("the tensor that grew looks unchanged")
		}
		b.wantText("main", "rows added or dropped", "[16 512] → [20 512]", "2 renamed tensors")
		b.inEveryLayout("grown")
	})
}
