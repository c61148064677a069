package web

import (
	"errors"
	"net/http"
	"net/url"
	"strings"
	"time"

	"mstore/internal/lib/fault"
	"mstore/internal/serve/httpd"
	"mstore/internal/serve/session"
	"mstore/internal/serve/tokens"
)

// An account is who a page is for.
type account struct {
	SignedIn bool
	Name     string // of a named token
	SignIn   string // the address of the form, if a token would show more
}

func accountOf(r *http.Request) (a account) {
	grant := tokens.From(r.Context())
	a.SignedIn = httpd.GuardOf(r).HasTokens() && grant.HasToken()
	switch {
	case a.SignedIn && !grant.Hash.IsZero():
		a.Name = grant.Name
	case !a.SignedIn && !grant.MayAll(tokens.Read) && r.URL.Path != "/login":
		a.SignIn = httpd.SignInAddress(r)
	}
	return a
}

type signInPage struct {
	account
	Next    string
	Problem string
	Exposed bool // the token would cross a network in the clear
}

func sendSignInForm(w http.ResponseWriter, r *http.Request, status int, problem string) {
	host := (&url.URL{Host: r.Host}).Hostname()
	local := host == "localhost" || host == "127.0.0.1" || host == "::1"
	body, _ := render("signin", frameFor(r, "Sign in"), signInPage{accountOf(r), nextPage(r), problem, !local && !session.IsHTTPS(r)})
	send(w, status, body)
}

// nextPage returns where to go after signing in, which is never another site.
func nextPage(r *http.Request) string {
	next := r.URL.Query().Get("next")
	_, err := url.Parse(next) // which refuses the tabs and line breaks that a browser would skip
	if err != nil || !strings.HasPrefix(next, "/") || strings.HasPrefix(next, "//") || strings.Contains(next, `\`) {
		return "/"
	}
	return next
}

// signInForm asks for a token. With dialog in the query the browser asks, and sends it as a password from then on.
func signInForm(w http.ResponseWriter, r *http.Request) {
	grant, inDialog := tokens.From(r.Context()), r.URL.Query().Has("dialog")
	hasAll := !grant.HasToken() && grant.MayAll(tokens.Read)
	switch {
	case hasAll || grant.HasToken() && (inDialog || !httpd.WantsPage(r)):
		http.Redirect(w, r, nextPage(r), http.StatusSeeOther)
	case !httpd.WantsPage(r):
		httpd.AskForToken(w, r)
	case inDialog:
		session.Forget(w, r)
		httpd.Challenge(w)
		sendSignInForm(w, r, http.StatusUnauthorized, grant.Problem)
	default:
		if !grant.HasToken() {
			session.PrepareForm(w, r)
		}
		sendSignInForm(w, r, http.StatusOK, grant.Problem)
	}
}

func signIn(w http.ResponseWriter, r *http.Request) {
	const maxForm = 8 << 10
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(time.Minute))
	r.Body = http.MaxBytesReader(w, r.Body, maxForm)
	secret := strings.TrimSpace(r.PostFormValue("token"))
	err := session.CheckForm(r)
	if err == nil {
		err = httpd.GuardOf(r).CheckToken(secret)
	}
	if err == nil {
		err = session.Start(w, r, secret)
	}
	httpd.Failed(r, err)
	switch {
	case err == nil:
		http.Redirect(w, r, nextPage(r), http.StatusSeeOther)
	case errors.Is(err, fault.ErrDenied):
		sendSignInForm(w, r, http.StatusForbidden, err.Error())
	default:
		sendSignInForm(w, r, http.StatusServiceUnavailable, "the server cannot read its tokens; its log says why")
	}
}

func signOut(w http.ResponseWriter, r *http.Request) {
	if err := session.CheckForm(r); err != nil {
		httpd.Failed(r, err)
		sendSignInForm(w, r, http.StatusForbidden, err.Error())
		return
	}
	session.End(w, r)
	http.Redirect(w, r, "/", http.StatusSeeOther)
}
