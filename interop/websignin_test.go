//go:build interop

package interop

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"

	"github.com/chromedp/chromedp"

	"mstore/internal/testkit/modeltest"
	"mstore/sync"
)

func (b browser) signIn(token string) {
	b.Helper()
	b.follow(chromedp.SendKeys(chromedp.CSS("#signin [name=token]"), token+"\r"))
}

func webSignIn(t webTest) {
	file := filepath.Join(t.TempDir(), "tokens.json")
	create := func(name, right, glob string) string {
		return strings.TrimSpace(string(runMstore(t.T, "token", "create", name, "--tokens", file, right, glob, "-q")))
	}
	ana, admin := create("ana", "--read", "ana/*"), create("admin", "--write", "*")
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	t.must(err)
	t.Cleanup(func() { _ = log.Close() })
	site, m := t.newSite(sync.ServerOptions{TokensFile: file, Log: slog.New(slog.NewJSONHandler(log, nil))}), modeltest.New(1, 2, 32)
	site.addModel("secret/base:v1", m)
	site.addModel("ana/tuned:v1", m.Tune(1, 2e-4))
	site.addModel("open/m:v1", modeltest.New(2, 1, 4))
	for _, page := range []string{"/", "/-/model?name=ana/tuned", "/-/version?ref=ana/tuned", "/-/file?ref=ana/tuned&path=config.json", "/-/diff", "/-/progress?of=sizes"} {
		response, err := http.Get(site.url(page))
		if err != nil || response.Body.Close() != nil || response.StatusCode != http.StatusUnauthorized {
			t.Fatalf("%s without a token: %v, %v", page, response, err)
		}
	}

	b := site.open("/ana/tuned")
	b.signIn("hf_mistyped")
	b.wantText("#refusal", "the token is wrong")
	b.inEveryLayout("sign-in")
	b.signIn(ana)
	b.wantAll("h1", "ana/tuned")
	b.wantText("#account", "ana")
	b.inEveryLayout("scoped")
	for _, page := range []string{"/", "/ana/tuned", "/ana/tuned:v1", "/-/diff?a=ana/tuned&b=base"} {
		b.open(site.url(page))
		if seen := b.value("document.body.querySelector('main').outerHTML + document.cookie + document.URL"); strings.Contains(seen, "secret/") || strings.Contains(seen, ana) {
			t.Errorf("%s gives too much away:\n%s", page, seen)
		}
	}
	b.open(site.url("/secret/base"))
	b.wantText("main", "the token ana may not read")
	b.follow(click(`main a[href^="/login"]`))
	b.signIn(admin)
	b.wantText("#dependents", "ana/tuned:v1")

	runMstore(t.T, "token", "revoke", "admin", "--tokens", file)
	b.follow(chromedp.Reload())
	b.wantText("#refusal", "revoked")
	runMstore(t.T, "token", "create", "anonymous", "--tokens", file, "--read", "open/*")
	b.signIn(ana)
	b.open(site.url("/"))
	b.wantAll("#models .name", "ana/tuned", "open/m")
	b.follow(click("#account button"))
	b.wantAll("#models .name", "open/m")
	b.follow(click(`#account a[href^="/login"]`))
	b.wantAll("h1", "Sign in")

	logged, err := os.ReadFile(log.Name())
	t.must(err)
	for _, secret := range []string{ana, admin, "hf_mistyped"} {
		if strings.Contains(string(logged), secret) || !strings.Contains(string(logged), `"token":"ana"`) {
			t.Errorf("the log has a secret, or lacks a name:\n%s", logged)
		}
	}
}

// webPassword gives the token in the ways of the first release.
func webPassword(t webTest) {
	site := t.newSite(sync.ServerOptions{ReadToken: "a/token"})
	site.addModel("m:v1", modeltest.New(1, 1, 4))
	withPassword := func(token, page string) browser {
		b := site.newBrowser()
		b.do(chromedp.Navigate("http://anyone:" + token + "@" + site.host + page))
		return b
	}
	withPassword("wrong", "/").until(`document.getElementById("refusal")`)
	for _, page := range []string{"/", "/login?dialog"} { // the browser answers its own dialog from the address
		b := withPassword("a%2Ftoken", page)
		b.until(`document.getElementById("models") && ` + settled)
		b.follow(click("#account button"))
		b.until(`document.getElementById("signin") && ` + settled)
		b.open(site.url("/m"))
		b.wantAll("h1", "Sign in")
	}
}

// webOtherSites has a page on another port, to which cookies are no barrier, use the browser's session.
func webOtherSites(t webTest) {
	site := t.newSite(sync.ServerOptions{WriteToken: "a-token"})
	site.addModel("m:v1", modeltest.New(1, 1, 4))
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintf(w, `<!doctype html><link rel=icon href=data:,><form method=post action="%s"><button>Go</button></form>`, site.url(r.URL.Path))
	}))
	defer other.Close()
	b := newBrowser(t.T, t.chromium, "127.0.0.1")
	b.open(site.url("/"))
	b.signIn("a-token")
	b.open(other.URL + "/logout")
	b.follow(click("button"))
	b.wantText("#refusal", "another site")

	b.open(site.url("/m"))
	b.wantText("#versions", "v1")
}
