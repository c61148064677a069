package web

import (
	"bytes"
	"cmp"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"mstore/internal/serve/httpd"
	"mstore/internal/serve/tokens"
)

const writeToken = "hf_the-token"

// A guarded is the sign-in routes and two others, behind a guard, for a browser that keeps one cookie.
type guarded struct {
	http.Handler
	log    bytes.Buffer
	cookie *http.Cookie
}

func newGuarded() *guarded {
	g, guard, mux := new(guarded), httpd.Guard{WriteToken: writeToken}, http.NewServeMux()
	mux.HandleFunc("GET /login", signInForm)
	mux.HandleFunc("POST /login", signIn)
	mux.HandleFunc("POST /logout", signOut)
	for _, right := range []tokens.Right{tokens.Read, tokens.Write} {
		mux.Handle("/"+string(right), guard.Require(tokens.Need{Right: right}, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))
	}
	g.Handler = guard.Identify(httpd.NewObserver(slog.New(slog.NewJSONHandler(&g.log, nil))).Observe(mux))
	return g
}

// want sends a request with a form's token and pairs of headers, and demands its status and Location.
func (g *guarded) want(t *testing.T, want, request, token string, headers ...string) *httptest.ResponseRecorder {
	t.Helper()
	method, target, _ := strings.Cut(request, " ")
	w, r := httptest.NewRecorder(), httptest.NewRequest(method, target, strings.NewReader(url.Values{"token": {token}}.Encode()))
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	if g.cookie != nil {
		r.AddCookie(g.cookie)
	}
	g.ServeHTTP(w, r)
	for _, cookie := range w.Result().Cookies() {
		g.cookie = cookie
	}
	if got := strings.TrimSpace(fmt.Sprint(w.Code, " ", w.Header().Get("Location"))); got != want {
		t.Errorf("%s with %q: got %s, want %s", request, headers, got, want)
	}
	if sent := fmt.Sprint(w.Header(), w.Body, &g.log); strings.Contains(sent, cmp.Or(token, writeToken)) {
		t.Errorf("%s gives the token away", request)
	}
	return w
}

func TestASessionOnlyReads(t *testing.T) {
	g := newGuarded()
	g.want(t, "303 /login?next=%2Fread%3Fx", "GET /read?x", "", "Accept", "text/html")
	g.want(t, "403", "POST /login", "hf_a-wrong-one")
	g.want(t, "303 /read?x", "POST /login?next=%2Fread%3Fx", " "+writeToken+"\n", "X-Forwarded-Proto", "https")
	if c := g.cookie; !c.HttpOnly || !c.Secure || c.SameSite != http.SameSiteLaxMode || strings.Contains(c.Value, writeToken) {
		t.Errorf("the cookie is %v", c)
	}
	g.want(t, "200", "GET /read", "")
	g.want(t, "403", "GET /write", "")
	g.want(t, "401", "POST /write", "", "Sec-Fetch-Site", "same-origin")
	g.want(t, "401", "POST /read", "")
	g.want(t, "401", "GET /read", "", "Sec-Fetch-Site", "same-site", "Sec-Fetch-Dest", "script")
	g.want(t, "200", "GET /read", "", "Sec-Fetch-Site", "cross-site", "Sec-Fetch-Dest", "document")
	g.want(t, "401", "GET /read", "", "Authorization", "Bearer "+g.cookie.Value)
	g.want(t, "403", "POST /login", "hf_a-wrong-one")
	g.want(t, "200", "GET /read", "")
}

func TestOtherSitesCannotSignInOrOut(t *testing.T) {
	g := newGuarded()
	g.want(t, "403", "POST /login", writeToken, "Origin", "http://other.example")
	g.want(t, "401", "GET /read", "")
	g.want(t, "303 /", "POST /login", writeToken)
	g.want(t, "403", "POST /logout", "", "Sec-Fetch-Site", "same-site")
	g.want(t, "200", "GET /read", "")
	for _, next := range []string{"//other.example", `/\other.example`, "/\t/other.example", `/./\other.example`, "https://other.example", "javascript:1"} {
		g.want(t, "303 /", "POST /login?next="+url.QueryEscape(next), writeToken)
	}

	// Behind a proxy that does not pass on Host, the form's cookie shows that it is the site's own.
	g = newGuarded()
	g.want(t, "200", "GET /login", "", "Accept", "text/html")
	g.want(t, "303 /", "POST /login", writeToken, "Origin", "http://proxy.example")
}

func TestPasswordsStillWorkAndCanBeSignedOutOf(t *testing.T) {
	g, r := newGuarded(), httptest.NewRequest(http.MethodGet, "/", nil)
	r.SetBasicAuth("anyone", writeToken)
	password := []string{"Authorization", r.Header.Get("Authorization"), "Accept", "text/html"}
	for _, w := range []*httptest.ResponseRecorder{
		g.want(t, "401", "GET /read", ""),
		g.want(t, "401", "GET /read", "", "Accept", "text/html, image/gif", "User-Agent", "Java/17"),
		g.want(t, "401", "GET /login?dialog", "", "Accept", "text/html"),
	} {
		if got := w.Header().Values("WWW-Authenticate"); len(got) != 2 {
			t.Errorf("the challenges are %q", got)
		}
	}
	g.want(t, "200", "POST /write", "", password...)
	g.want(t, "200", "GET /read", "", password...)
	g.want(t, "303 /", "POST /logout", "", password...)
	g.want(t, "303 /login?next=%2Fread", "GET /read", "", password...)
	g.want(t, "200", "GET /read", "", "Authorization", "Bearer "+writeToken)
	g.want(t, "401", "GET /login?dialog", "", password...)
	g.want(t, "303 /", "GET /login?dialog", "", password...)
}
