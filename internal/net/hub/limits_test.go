package hub_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"mstore/internal/lib/fault"
	"mstore/internal/net/hub"
	"mstore/internal/testkit/modeltest"
)

func TestOversizedRepliesAreRefusedEarly(t *testing.T) {
	for name, c := range map[string]struct{ route, length, start, repeated, want string }{
		"a stated size":   {"/tree/", "1000000000", "[", " ", "has 1000000000 bytes"},
		"an endless path": {"/tree/", "", `[{"path":"`, "a", "more than 64 KiB"},
		"endless spaces":  {"/tree/", "", "[", " ", "more than 64 KiB"},
		"endless entries": {"/tree/", "", "[", "{},", "more than 1000000 files"},
		"an endless name": {"/revision/", "", `{"id":"`, "a", "more than 16384 KiB"},
	} {
		m := newMock(t, modeltest.New(1, 1, 4))
		var sent atomic.Int64
		m.intercept(func(w http.ResponseWriter, r *http.Request) bool {
			if !strings.Contains(r.URL.Path, c.route) {
				return false
			}
			if c.length != "" {
				w.Header().Set("Content-Length", c.length)
			}
			more := strings.Repeat(c.repeated, 10_000)
			for _, err := io.WriteString(w, c.start); err == nil; _, err = io.WriteString(w, more) {
				sent.Add(int64(len(more)))
			}
			return true
		})
		_, err := download(t, hub.Options{Endpoint: m.hub.URL})
		if !strings.Contains(fmt.Sprint(err), c.want) || fault.Hint(err) == "" || sent.Load() > 64<<20 {
			t.Errorf("%s: after %d bytes: %v", name, sent.Load(), err)
		}
	}
}

func TestListingThatBreaksOffIsReadAgain(t *testing.T) {
	m := newMock(t, small())
	m.intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if r.FormValue("cursor") == "2" && m.count(r) == 1 {
			m.tree(&cut{w, 150}, r) // within the second entry
		}
		return false
	})
	m.wantDownload(t, hub.Options{})
}

// The mock's CDN refuses all other ranges of a URL that was resolved with one.
func TestOneResolveServesEveryRange(t *testing.T) {
	m := newMock(t, small())
	m.intercept(func(w http.ResponseWriter, r *http.Request) bool {
		path, isMirror := strings.CutPrefix(r.RequestURI, "/mirror")
		if isMirror {
			http.Redirect(w, r, path, http.StatusTemporaryRedirect)
		}
		return isMirror
	})
	for _, endpoint := range []string{m.hub.URL, m.hub.URL + "/mirror"} {
		m.wantDownload(t, hub.Options{Endpoint: endpoint})
		resolves := 0
		for _, r := range m.seen() {
			if strings.HasPrefix(r.URL.Path, "/org/m/resolve/") {
				resolves++
			}
			if hasRange := r.Header.Get("Range") != ""; hasRange != m.onCDN(r) {
				t.Errorf("%s%s got the range %q", r.Host, r.URL, r.Header.Get("Range"))
			}
		}
		if resolves != 1 {
			t.Errorf("%s: %d resolves", endpoint, resolves)
		}
	}
}

func TestHubThatSendsFilesItselfGetsRanges(t *testing.T) {
	m := newMock(t, small())
	m.intercept(func(w http.ResponseWriter, r *http.Request) bool {
		isFile := strings.HasSuffix(r.URL.Path, weights)
		if isFile {
			sendBytes(w, r, m.files[weights])
		}
		return isFile
	})
	c, err := hub.NewClient(hub.Options{Endpoint: m.hub.URL})
	must(t, err)
	defer c.Close()
	for _, offset := range []int{0, 250_000} {
		s, err := c.Hurry().Snapshot(t.Context(), hub.Address{Repo: "org/m", Revision: "main"})
		must(t, err)
		before, r := c.Received(), s.Files[len(s.Files)-1].Open(t.Context(), int64(offset))
		got, err := io.ReadAll(r)
		must(t, err)
		must(t, r.Close())
		if string(got) != string(m.files[weights][offset:]) || c.Received()-before != int64(len(got)) {
			t.Errorf("from %d: read %d bytes, and downloaded %d", offset, len(got), c.Received()-before)
		}
	}
}
