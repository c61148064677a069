//go:build interop

package interop

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

// A browser is one tab of headless Chromium, with cookies of its own. It fails its test on any complaint
// in the console, which includes whatever a Content-Security-Policy blocks, and
// on any request that leaves the site.
type browser struct {
	*testing.T
	ctx context.Context
}

// startChromium returns the context that tabs are opened in.
func startChromium(t *testing.T) context.Context {
	path, err := exec.LookPath("chromium")
	if err != nil {
		t.Fatalf("install Chromium: %v", err)
	}
	opts := []chromedp.ExecAllocatorOption{chromedp.ExecPath(path), chromedp.Flag("no-sandbox", os.Geteuid() == 0)}
	for flag := range strings.FieldsSeq(`headless disable-gpu disable-quic no-first-run disable-background-networking
		disable-component-update disable-sync disable-dev-shm-usage hide-scrollbars`) {
		opts = append(opts, chromedp.Flag(flag, true))
	}
	ctx, stop := context.WithTimeout(context.Background(), 20*time.Minute)
	ctx, release := chromedp.NewExecAllocator(ctx, opts...)
	ctx, quit := chromedp.NewContext(ctx)
	t.Cleanup(func() {
		quit()
		release()
		stop()
	})
	if err := chromedp.Do(ctx); err != nil {
		t.Fatal(err)
	}
	return ctx
}

// refusal is what the console says of a page that tells of the user's own mistake.
var refusal = regexp.MustCompile(`status of 40[0134] `)

func newBrowser(t *testing.T, chromium context.Context, site string) browser {
	ctx, closeTab := chromedp.NewContext(chromium, chromedp.WithNewBrowserContext())
	var watchers sync.WaitGroup
	t.Cleanup(func() {
		closeTab()
		watchers.Wait()
	})
	if err := chromedp.Do(ctx); err != nil { // a tab lives as long as the context that opens it
		t.Fatal(err)
	}
	b := browser{t, ctx}
	b.resize(1280, 900, "light")
	console, requests := chromedp.Console(ctx), chromedp.Events(ctx, network.RequestWillBeSent)
	watchers.Go(func() {
		for message, err := range console {
			if err == nil && !refusal.MatchString(message.Text) {
				t.Errorf("in the console: %s", message)
			}
		}
	})
	watchers.Go(func() {
		for event, err := range requests {
			if err == nil && !strings.Contains(event.Request.URL, site) && !strings.HasPrefix(event.Request.URL, "data:") {
				t.Errorf("the page asked for %s", event.Request.URL)
			}
		}
	})
	return b
}

func (b browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, 3*time.Minute)
	defer cancel()
	if err := chromedp.Do(ctx, steps...); err != nil {
		b.Fatal(err)
	}
}

func click(selector chromedp.CSS) chromedp.Action[chromedp.Void] { return chromedp.Click(selector) }

const phoneWidth = 375

// resize gives a window as narrow as a phone a touch screen too.
func (b browser) resize(width, height int64, scheme string) {
	b.Helper()
	var options []chromedp.EmulateViewportOption
	if width <= phoneWidth {
		options = append(options, chromedp.EmulateTouch)
	}
	b.do(chromedp.EmulateViewport(width, height, options...))
	media := emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}}
	if _, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, media); err != nil {
		b.Fatal(err)
	}
}

// value returns a JavaScript expression, as a string.
func (b browser) value(expression string) string {
	b.Helper()
	s, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+expression+")"))
	if err != nil {
		b.Fatalf("%s: %v", expression, err)
	}
	return s
}

// until waits for an expression to be true. The page may load anew meanwhile.
func (b browser) until(expression string) {
	b.Helper()
	for end := time.Now().Add(10 * time.Minute); ; time.Sleep(20 * time.Millisecond) {
		ok, err := chromedp.Run(b.ctx, chromedp.Evaluate[bool](`document.readyState == "complete" && Boolean(`+expression+")"))
		if ok {
			return
		} else if time.Now().After(end) {
			b.Fatalf("never true: %s (%v), in\n%s", expression, err, b.value("document.body.innerText.slice(0, 1000)"))
		}
	}
}

const settled = `!document.querySelector("#pending:not([data-calm])")`

// open loads a page, and waits until it has all that it lacked.
func (b browser) open(url string) {
	b.Helper()
	b.do(chromedp.Navigate(url))
	b.until(settled)
}

// follow does something that leads to another page.
func (b browser) follow(step chromedp.Action[chromedp.Void]) {
	b.Helper()
	b.value("window.left = true")
	b.do(step)
	b.until("!window.left && " + settled)
}

func (b browser) wantText(selector string, wants ...string) {
	b.Helper()
	got := b.value("document.querySelector(`" + selector + "`).innerText")
	for _, want := range wants {
		if !strings.Contains(got, want) {
			b.Fatalf("%s lacks %q:\n%s", selector, want, got)
		}
	}
}

// texts returns those of the visible elements that a selector finds.
func (b browser) texts(selector string) []string {
	b.Helper()
	all, err := chromedp.Run(b.ctx, chromedp.Evaluate[[]string](
		"[...document.querySelectorAll(`"+selector+"`)].filter((e) => e.checkVisibility()).map((e) => e.innerText.trim())"))
	if err != nil {
		b.Fatalf("%s: %v", selector, err)
	}
	return all
}

// wantAll demands just these texts of what a selector finds, in this order.
func (b browser) wantAll(selector string, want ...string) {
	b.Helper()
	if got := b.texts(selector); fmt.Sprintf("%q", got) != fmt.Sprintf("%q", want) {
		b.Fatalf("%s has %q, want %q", selector, got, want)
	}
}

func press(keys string) chromedp.Action[chromedp.Void] { return chromedp.KeyEvent(keys) }

// tabTo presses Tab until what a selector finds has the focus, and shows it.
func (b browser) tabTo(selector string) {
	b.Helper()
	for range 150 {
		if b.value("document.activeElement.matches(`"+selector+"`)") == "true" {
			if b.value("getComputedStyle(document.activeElement).outlineStyle") == "none" {
				b.Errorf("%s does not show that it has the focus", selector)
			}
			return
		}
		b.do(press(kb.Tab))
	}
	b.Fatalf("Tab does not reach %s", selector)
}

// cutOff names the first element that hides some of its content, with no way to scroll to it.
const cutOff = `[...document.querySelectorAll("main *:not(.cell, input, svg, svg *)")].find((e) =>
	getComputedStyle(e).overflowX == "hidden" && e.scrollWidth > e.clientWidth + 1)?.outerHTML.slice(0, 80) ?? ""`

// inEveryLayout checks that nothing spills out of the window or is cut off, wide or narrow, light
// or dark. With MSTORE_SCREENSHOTS set to a folder, it saves a picture of each.
func (b browser) inEveryLayout(name string) {
	b.Helper()
	backgrounds := map[string]bool{}
	for _, scheme := range []string{"dark", "light"} {
		for _, size := range []struct {
			name  string
			width int64
		}{{"narrow", phoneWidth}, {"wide", 1280}} {
			b.resize(size.width, 900, scheme)
			if b.value("document.documentElement.scrollWidth > innerWidth") == "true" {
				b.Errorf("%s is wider than a %s window", name, size.name)
			}
			if cut := b.value(cutOff); cut != "" {
				b.Errorf("in a %s window, %s cuts off %s", size.name, name, cut)
			}
			backgrounds[b.value("getComputedStyle(document.body).backgroundColor")] = true
			if dir := os.Getenv("MSTORE_SCREENSHOTS"); dir != "" {
				png, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
				if err == nil {
					err = os.WriteFile(filepath.Join(dir, name+"-"+size.name+"-"+scheme+".png"), png, 0o666)
				}
				if err != nil {
					b.Fatal(err)
				}
			}
		}
	}
	if len(backgrounds) != 2 {
		b.Errorf("%s has the backgrounds %v", name, backgrounds)
	}
}
