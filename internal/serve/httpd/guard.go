// Package httpd is what every route of `mstore serve` shares: tokens, logs, metrics and shutdown.
package httpd

import (
	"crypto/subtle"
	"net"
	"net/http"
	"net/url"
	"strings"

	"mstore/internal/net/transport"
	"mstore/merkle"
)

// A Guard decides who may do what. With no tokens, anyone may do anything.
type Guard struct {
	WriteToken string // allows reading too
	ReadToken  string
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

// RefusesAllWrites reports whether no token allows writing.
func (g Guard) RefusesAllWrites() bool { return g.ReadOnly || g.WriteToken == "" && g.ReadToken != "" }

// Allow reports whether the request may go on, and otherwise answers it.
func (g Guard) Allow(w http.ResponseWriter, r *http.Request, write bool) bool {
	token, host := tokenOf(r), (&url.URL{Host: r.Host}).Hostname()
	writer := matches(token, g.WriteToken) || g.WriteToken+g.ReadToken == ""
	reader := writer || matches(token, g.ReadToken)
	code, why := http.StatusForbidden, ""
	switch {
	case g.LocalOnly && host != "localhost" && net.ParseIP(host) == nil:
		why = "without a token this server answers only as localhost"
	case write && g.RefusesAllWrites():
		why = "this server is read-only"
	case writer || !write && (reader || g.PublicRead):
		return true
	case reader:
		why = "this token allows only reading"
	case token == "":
		code, why = http.StatusUnauthorized, "this server needs a token"
	default:
		code, why = http.StatusUnauthorized, "the token is wrong"
	}
	if code == http.StatusUnauthorized {
		w.Header().Add("WWW-Authenticate", `Bearer realm="mstore"`)
		w.Header().Add("WWW-Authenticate", `Basic realm="mstore: any user name, and the token as the password"`)
	}
	w.Header().Set(transport.RefusalHeader, why)
	http.Error(w, why, code)
	return false
}

// Read returns h for those who may read.
func (g Guard) Read(h http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if g.Allow(w, r, false) {
			h.ServeHTTP(w, r)
		}
	})
}
