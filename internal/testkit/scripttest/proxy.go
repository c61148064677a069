package scripttest

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"

	"github.com/rogpeppe/go-internal/testscript"
)

// proxy VARIABLE URL runs an HTTP proxy on loopback until the script ends, and sets the variable
// to its URL. It logs what each request is for to VARIABLE.log, and takes them all to the one server.
func proxy(ts *testscript.TestScript, _ bool, args []string) {
	target, err := url.Parse(args[1])
	ts.Check(err)
	log, err := os.OpenFile(ts.MkAbs(args[0]+".log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
	ts.Check(err)
	forward := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintln(log, r.Method, r.RequestURI)
		_ = http.NewResponseController(w).EnableFullDuplex()
		forward.ServeHTTP(w, r)
		_ = r.Body.Close() // in full duplex, net/http races with the next request otherwise
	}))
	ts.Defer(func() {
		server.Close()
		_ = log.Close()
	})
	ts.Setenv(args[0], server.URL)
}
