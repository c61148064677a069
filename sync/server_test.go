package sync_test

import (
	"errors"
	"net"
	"net/http"
	"path/filepath"
	"testing"

	"mstore/internal/testkit/conformance"
	"mstore/internal/testkit/modeltest"
	"mstore/store"
	"mstore/sync"
)

// A posingListener is on loopback, and says that it is elsewhere.
type posingListener struct{ net.Listener }

func (posingListener) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4zero, Port: 7733} }

func TestServerNeedsTokenBeyondLoopback(t *testing.T) {
	s, err := store.Open(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	listener := posingListener{conformance.Listen(t)}
	for opts, refused := range map[sync.ServerOptions]bool{
		{}: true, {ReadOnly: true}: true, {AllowAnonymous: true}: false, {WriteToken: "w"}: false, {ReadToken: "r"}: false,
	} {
		if _, err := sync.NewServer(t.Context(), s, listener, opts); errors.Is(err, store.ErrUsage) != refused {
			t.Errorf("with %+v: %v", opts, err)
		}
	}
}

func TestWhoMayDoWhat(t *testing.T) {
	v, err := store.Hash(t.Context(), modeltest.New(1, 0, 1).Dir(t), store.ReadOptions{})
	if err != nil {
		t.Fatal(err)
	}
	both := sync.ServerOptions{WriteToken: "wr1te", ReadToken: "r3ad"}
	for _, c := range []struct {
		server      sync.ServerOptions
		token       string
		read, write bool
	}{
		{sync.ServerOptions{}, "", true, true},
		{sync.ServerOptions{}, "stray", true, true},
		{sync.ServerOptions{ReadOnly: true}, "", true, false},
		{sync.ServerOptions{WriteToken: "wr1te", ReadOnly: true}, "wr1te", true, false},
		{sync.ServerOptions{WriteToken: "wr1te", AllowAnonymous: true}, "", true, false},
		{sync.ServerOptions{ReadToken: "r3ad"}, "r3ad", true, false},
		{both, "", false, false},
		{both, "wr1t", false, false},
		{both, "r3ad", true, false},
		{both, "wr1te", true, true},
	} {
		r, err := sync.Open("http://"+serve(t, filepath.Join(t.TempDir(), "far"), c.server), sync.RemoteOptions{Token: c.token})
		if err != nil {
			t.Fatal(err)
		}
		_, readErr := r.Models(t.Context())
		_, writeErr := r.Push(t.Context(), v, sync.PushOptions{As: "m"})
		for err, allowed := range map[*error]bool{&readErr: c.read, &writeErr: c.write} {
			if allowed && *err != nil || !allowed && !errors.Is(*err, store.ErrDenied) {
				t.Errorf("%+v with the token %q: reading gives %v, and writing %v", c.server, c.token, readErr, writeErr)
			}
		}
		_ = r.Close()
	}
}

// A page on another site can point its own name at loopback, but the name stays in the request.
func TestOpenServerAnswersOnlyAsLocalhost(t *testing.T) {
	addr := serve(t, filepath.Join(t.TempDir(), "far"), sync.ServerOptions{})
	for host, want := range map[string]int{addr: http.StatusOK, "localhost": http.StatusOK, "elsewhere.example": http.StatusForbidden} {
		req, _ := http.NewRequest(http.MethodGet, "http://"+addr+"/metrics", nil)
		req.Host = host
		response, err := http.DefaultClient.Do(req)
		if err != nil {
			t.Fatal(err)
		}
		_ = response.Body.Close()
		if response.StatusCode != want {
			t.Errorf("as %s the status is %d", host, response.StatusCode)
		}
	}
}
