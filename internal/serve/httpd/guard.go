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

	"mstore/internal/net/transport"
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

// tokenOf returns the bearer token or, from a browser, the password.
func tokenOf(r *http.Request) string {
	if _, password, ok := r.BasicAuth(); ok {
		return password
	}
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if strings.EqualFold(scheme, "Bearer") {
		return token
	}
	return ""
}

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
	case g.WriteToken+g.ReadToken == "" && g.Named == nil:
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

type unreadableKey struct{}

// Identify gives each request its [tokens.Grant], and ends a request that loses part of it.
func (g Guard) Identify(h http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		secret := tokenOf(r)
		grant, err := g.grant(secret)
		ctx := tokens.With(r.Context(), grant)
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
		case !grant.HasToken():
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

// AskForToken answers a request that has no token that counts. A browser then asks its user for one.
func AskForToken(w http.ResponseWriter, r *http.Request) {
	w.Header().Add("WWW-Authenticate", `Bearer realm="mstore"`)
	w.Header().Add("WWW-Authenticate", `Basic realm="mstore: any user name, and the token as the password"`)
	refuse(w, http.StatusUnauthorized, cmp.Or(tokens.From(r.Context()).Problem, "this server needs a token"))
}

func refuse(w http.ResponseWriter, code int, why string) {
	w.Header().Set(transport.RefusalHeader, why)
	http.Error(w, why, code)
}
