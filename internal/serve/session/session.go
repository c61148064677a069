// Package session keeps a token in a browser's cookie. Browsers send a cookie with requests that
// other sites start, and to every port of a host. So the token is sealed, and a session only reads.
package session

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/base64"
	"encoding/binary"
	"net/http"
	"net/url"
	"sync"
	"time"

	"mstore/internal/lib/fault"
)

const (
	life      = 30 * 24 * time.Hour
	maxToken  = 2048   // bytes; browsers drop a cookie of 4,096
	signedOut = "none" // a cookie that overrules the password which a browser may still send
)

// sealer has a key that never leaves this process, so a restart ends every session.
var sealer = sync.OnceValue(func() cipher.AEAD {
	key := make([]byte, 32)
	_, _ = rand.Read(key)                          // never fails
	block, _ := aes.NewCipher(key)                 // fails only for a key of another length
	aead, _ := cipher.NewGCMWithRandomNonce(block) // fails only for another cipher
	return aead
})

func seal(secret string, ends time.Time) string {
	plain := append(binary.BigEndian.AppendUint64(nil, uint64(ends.Unix())), secret...)
	return base64.RawURLEncoding.EncodeToString(sealer().Seal(nil, nil, plain, nil))
}

// unseal refuses what has ended, and whatever this process has not sealed.
func unseal(value string) (secret string, ok bool) {
	sealed, err := base64.RawURLEncoding.DecodeString(value)
	if err != nil {
		return "", false
	}
	plain, err := sealer().Open(nil, nil, sealed, nil)
	if err != nil || time.Now().Unix() >= int64(binary.BigEndian.Uint64(plain)) {
		return "", false
	}
	return string(plain[8:]), true
}

// cookieName tells the servers of one host apart.
func cookieName(r *http.Request) string { return "mstore-session-" + (&url.URL{Host: r.Host}).Port() }

// Token returns the token of a request's session, which is empty after signing out.
// There is none for a request that could write, or that another site's page makes by itself.
func Token(r *http.Request) (secret string, ok bool) {
	cookie, err := r.Cookie(cookieName(r))
	site := r.Header.Get("Sec-Fetch-Site")
	switch {
	case err != nil || r.Method != http.MethodGet && r.Method != http.MethodHead:
		return "", false
	case (site == "same-site" || site == "cross-site") && r.Header.Get("Sec-Fetch-Dest") != "document":
		return "", false
	case cookie.Value == signedOut:
		return "", true
	}
	return unseal(cookie.Value)
}

func setCookie(w http.ResponseWriter, r *http.Request, value string, maxAge time.Duration) {
	http.SetCookie(w, &http.Cookie{
		Name: cookieName(r), Value: value, Path: "/", MaxAge: int(maxAge.Seconds()),
		HttpOnly: true, Secure: IsHTTPS(r), SameSite: http.SameSiteLaxMode,
	})
}

// IsHTTPS reports whether the client used HTTPS, to this server or to its proxy.
func IsHTTPS(r *http.Request) bool {
	return r.TLS != nil || r.Header.Get("X-Forwarded-Proto") == "https"
}

// CheckForm refuses a form that another site's page has sent.
func CheckForm(r *http.Request) error {
	// Over plain HTTP a browser sends only Origin, which a proxy's Host need not match.
	// There the cookie tells, since it comes with no POST from another site.
	_, noCookie := r.Cookie(cookieName(r))
	if new(http.CrossOriginProtection).Check(r) == nil || noCookie == nil && r.Header.Get("Sec-Fetch-Site") == "" {
		return nil
	}
	return fault.Errorf(fault.ErrDenied, "the form came from another site, or the browser keeps no cookies")
}

// PrepareForm goes with the form for a token, where the request has none that counts.
func PrepareForm(w http.ResponseWriter, r *http.Request) {
	if _, err := r.Cookie(cookieName(r)); err != nil {
		setCookie(w, r, signedOut, life)
	}
}

// Start gives the browser a session with the token that its form has sent.
func Start(w http.ResponseWriter, r *http.Request, secret string) error {
	if len(secret) > maxToken {
		return fault.Errorf(fault.ErrDenied, "a cookie cannot hold a token of over %d bytes", maxToken)
	}
	setCookie(w, r, seal(secret, time.Now().Add(life)), life)
	return nil
}

// End ends the browser's session, and has the server pass over any password that it remembers.
func End(w http.ResponseWriter, r *http.Request) { setCookie(w, r, signedOut, life) }

// Forget removes the cookie, so that the browser's password counts again.
func Forget(w http.ResponseWriter, r *http.Request) { setCookie(w, r, "", -time.Second) }
