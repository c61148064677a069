// Package httpd is what every route of `mstore serve` shares: tokens, logs, metrics and shutdown.
package httpd

import (
	"cmp"
	"context"
	"crypto/subtle"
	"net"
	"net/http"
	"net/url"
	"strings"

	"mstore/internal/lib/fault"
	"mstore/internal/net/transport"
	"mstore/internal/serve/session"
	"mstore/internal/serve/tokens"
	"mstore/merkle"
)

// A Guard decides who may do what. With no tokens, anyone may do anything.
type Guard struct {
	WriteToken string // allows everything
	ReadToken  string
	Named      *tokens.Follower // or nil
	ReadOnly   bool
	PublicRead bool // reading needs no token
	// LocalOnly refuses requests for any host name but localhost. On a server with no
	// token, that keeps web pages from reaching it by pointing their own name at it.
	LocalOnly bool
}

// tokenOf returns the bearer token, or else that of a session, or else the password.
// A browser cannot be made to forget a password, so a session overrules it.
func tokenOf(r *http.Request) (secret string, inSession bool) {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if strings.EqualFold(scheme, "Bearer") {
		return token, false
	}
	if secret, ok := session.Token(r); ok {
		return secret, true
	}
	_, password, _ := r.BasicAuth()
	return password, false
}

// HasTokens reports whether there is any token that a client could give.
func (g Guard) HasTokens() bool { return g.WriteToken+g.ReadToken != "" || g.Named != nil }

// matches takes a time that tells nothing of want, not even its length.
func matches(got, want string) bool {
	a, b := merkle.Sum([]byte(got)), merkle.Sum([]byte(want))
	return want != "" && subtle.ConstantTimeCompare(a[:], b[:]) == 1
}

// RefusesAllWrites reports whether no token can allow writing.
func (g Guard) RefusesAllWrites() bool {
	return g.ReadOnly || g.WriteToken == "" && g.Named == nil && g.ReadToken != ""
}

// grant returns what a secret allows now. While the named tokens cannot be read, it returns
// that error too, and what is allowed without them. No named token can be called as the flags' are.
func (g Guard) grant(secret string) (grant *tokens.Grant, err error) {
	grant = &tokens.Grant{Name: tokens.Anonymous}
	switch {
	case !g.HasTokens():
		grant.Scopes = tokens.Everything()
	case matches(secret, g.WriteToken):
		grant.Name, grant.Scopes = "--token-file", tokens.Everything()
	case matches(secret, g.ReadToken):
		grant.Name, grant.Read = "--read-token-file", []string{"*"}
	case g.Named != nil:
		var named *tokens.Grant
		named, err = g.Named.Grant(secret)
		grant = cmp.Or(named, grant)
	case secret != "":
		grant.Problem = "the token is wrong"
	}
	if g.PublicRead {
		grant.Read = []string{"*"}
	}
	return grant, err
}

// IsOpen reports whether a model may be read without a token.
func (g Guard) IsOpen(model string) bool {
	grant, _ := g.grant("") // which allows nothing more while the named tokens cannot be read
	return grant.May(tokens.Read, model)
}

// CheckToken returns ErrDenied for a secret that does not count, and another error if it cannot tell.
func (g Guard) CheckToken(secret string) error {
	grant, err := g.grant(secret)
	if err == nil && !grant.HasToken() {
		return fault.Errorf(fault.ErrDenied, "%s", cmp.Or(grant.Problem, "the token is missing"))
	}
	return err
}

type (
	unreadableKey struct{}
	guardKey      struct{}
)

// GuardOf returns the Guard that has identified a request. Outside a server it allows everything.
func GuardOf(r *http.Request) Guard {
	g, _ := r.Context().Value(guardKey{}).(Guard)
	return g
}

// Identify gives each request its [tokens.Grant], and ends a request that loses part of it.
func (g Guard) Identify(h http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		secret, inSession := tokenOf(r)
		grant, err := g.grant(secret)
		if inSession {
			grant.Scopes = tokens.Scopes{Read: grant.Globs(tokens.Read)}
		}
		ctx := context.WithValue(tokens.With(r.Context(), grant), guardKey{}, g)
		if err != nil {
			ctx = context.WithValue(ctx, unreadableKey{}, err)
		}
		if g.Named != nil {
			var stop func()
			ctx, stop = g.watch(ctx, w, secret, grant)
			defer stop()
		}
		h.ServeHTTP(w, r.WithContext(ctx))
	})
}

// Require returns h for the requests that meet a need. They must have passed [Guard.Identify].
func (g Guard) Require(need tokens.Need, h http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		grant, host := tokens.From(r.Context()), (&url.URL{Host: r.Host}).Hostname()
		unreadable, _ := r.Context().Value(unreadableKey{}).(error)
		switch {
		case g.LocalOnly && host != "localhost" && net.ParseIP(host) == nil:
			refuse(w, http.StatusForbidden, "without a token this server answers only as localhost")
		case need.Right != tokens.Read && g.RefusesAllWrites():
			refuse(w, http.StatusForbidden, "this server is read-only")
		case need.MetBy(grant):
			h.ServeHTTP(w, r)
		case unreadable != nil:
			Failed(r, unreadable)
			refuse(w, http.StatusServiceUnavailable, "the server cannot read its tokens; its log says why")
		case !grant.HasToken() || WantsPage(r):
			AskForToken(w, r)
		case !grant.MaySome(tokens.Write) && !grant.MaySome(tokens.Delete) && need.Right != tokens.Read:
			refuse(w, http.StatusForbidden, "this token allows only reading")
		case need.OnSome:
			refuse(w, http.StatusForbidden, grant.Refusal(need.Right, "any model").Error())
		default:
			refuse(w, http.StatusForbidden, grant.Refusal(need.Right, "every model, which this request needs").Error())
		}
	})
}

// AskForToken answers a request that has no token that counts. It sends a browser to the form for one.
func AskForToken(w http.ResponseWriter, r *http.Request) {
	if WantsPage(r) {
		w.Header().Set("Cache-Control", "no-store")
		http.Redirect(w, r, SignInAddress(r), http.StatusSeeOther)
		return
	}
	Challenge(w)
	refuse(w, http.StatusUnauthorized, cmp.Or(tokens.From(r.Context()).Problem, "this server needs a token"))
}

// WantsPage reports whether a browser is opening the address. Java's old client asks for HTML whatever it wants.
func WantsPage(r *http.Request) bool {
	return r.Method == http.MethodGet && strings.Contains(r.Header.Get("Accept"), "text/html") && !strings.HasPrefix(r.UserAgent(), "Java/")
}

// SignInAddress returns that of the form for a token, which then leads back to the request's page.
func SignInAddress(r *http.Request) string {
	return "/login?next=" + url.QueryEscape(r.URL.RequestURI())
}

// Challenge goes with the status 401, and has a browser ask for a password in a dialog of its own.
func Challenge(w http.ResponseWriter) {
	w.Header().Add("WWW-Authenticate", `Bearer realm="mstore"`)
	w.Header().Add("WWW-Authenticate", `Basic realm="mstore: any user name, and the token as the password"`)
}

func refuse(w http.ResponseWriter, code int, why string) {
	w.Header().Set(transport.RefusalHeader, why)
	http.Error(w, why, code)
}
