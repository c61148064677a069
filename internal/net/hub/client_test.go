package hub_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"mstore/internal/lib/fault"
	"mstore/internal/net/hub"
	"mstore/internal/net/link"
	"mstore/internal/testkit/modeltest"
)

func small() modeltest.Model { return modeltest.New(1, 2, 200) }

// download lists org/m, and reads its weights.
func download(t *testing.T, opts hub.Options) ([]byte, error) {
	c, err := hub.NewClient(opts)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	s, err := c.Hurry().Snapshot(t.Context(), hub.Address{Repo: "org/m", Revision: "refs/pr/1"})
	if err != nil {
		return nil, err
	}
	r := s.Files[slices.IndexFunc(s.Files, func(f *hub.File) bool { return f.Path == weights })].Open(t.Context(), 0)
	defer r.Close()
	return io.ReadAll(r)
}

func (m *mock) wantDownload(t *testing.T, opts hub.Options) {
	t.Helper()
	if opts.Endpoint == "" {
		opts.Endpoint = m.hub.URL + "/"
	}
	if got, err := download(t, opts); err != nil || !bytes.Equal(got, m.files[weights]) {
		t.Fatalf("%d of %d bytes: %v", len(got), len(m.files[weights]), err)
	}
}

// The two servers differ only in their port, which net/http alone would overlook.
func TestCredentialsStayWithTheHub(t *testing.T) {
	m := newMock(t, small())
	m.intercept(func(w http.ResponseWriter, r *http.Request) bool {
		switch {
		case m.onCDN(r) && r.URL.Path == "/last-page":
			fmt.Fprint(w, "[]")
		case r.FormValue("cursor") == "4":
			w.Header().Set("Link", "<"+m.cdn.URL+`/last-page>; rel="next"`)
			return false
		default:
			return false
		}
		return true
	})
	for want, opts := range map[string]hub.Options{
		"Bearer " + token: {Token: token},
		"Basic bWU6cHc=":  {Token: token, Endpoint: strings.Replace(m.hub.URL, "//", "//me:pw@", 1)},
		"":                {},
	} {
		m.wantDownload(t, opts)
		elsewhere := 0
		for _, r := range m.seen() {
			got := r.Header.Get("Authorization") + r.Referer()
			if m.onCDN(r) {
				elsewhere++
			}
			if m.onCDN(r) && got != "" || !m.onCDN(r) && got != want {
				t.Errorf("%s%s got %q", r.Host, r.URL, got)
			}
		}
		if elsewhere < 3 {
			t.Errorf("%d requests left the hub, not a page and several parts", elsewhere)
		}
	}
}

func TestDownloadsSurvive(t *testing.T) {
	type fault func(m *mock, n int64, w http.ResponseWriter, r *http.Request) bool
	for name, fault := range map[string]fault{
		"more breaks than tries": func(m *mock, _ int64, w http.ResponseWriter, r *http.Request) bool {
			if m.onCDN(r) {
				sendBytes(&cut{w, 9_000}, r, m.files[weights])
			}
			return m.onCDN(r)
		},
		"a break, and no ranges": func(m *mock, n int64, w http.ResponseWriter, r *http.Request) bool {
			r.Header.Del("Range")
			if m.onCDN(r) && n == 1 {
				sendBytes(&cut{w, 30_000}, r, m.files[weights])
			}
			return false
		},
		"a signed URL that expires": func(m *mock, n int64, w http.ResponseWriter, r *http.Request) bool {
			if m.onCDN(r) && n == 1 {
				sendBytes(&cut{w, 30_000}, r, m.files[weights])
			} else if m.onCDN(r) && n == 2 {
				w.WriteHeader(http.StatusForbidden)
				return true
			}
			return false
		},
		"a stall": func(m *mock, n int64, _ http.ResponseWriter, r *http.Request) bool {
			if m.onCDN(r) && n == 1 {
				<-r.Context().Done()
			}
			return false
		},
		"errors on every route": func(_ *mock, n int64, w http.ResponseWriter, _ *http.Request) bool {
			if n <= 2 {
				w.WriteHeader([]int{http.StatusBadGateway, http.StatusTooManyRequests}[n-1])
			}
			return n <= 2
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMock(t, small())
			m.intercept(func(w http.ResponseWriter, r *http.Request) bool { return fault(m, m.count(r), w, r) })
			m.wantDownload(t, hub.Options{Via: link.Dialer{Stall: time.Second}})
		})
	}
}

// count returns how many requests there have been for r's URL, r included.
func (m *mock) count(r *http.Request) (n int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, earlier := range m.requests {
		if earlier.Host == r.Host && earlier.RequestURI == r.RequestURI {
			n++
		}
	}
	return n
}

func TestPartsComeAtOnce(t *testing.T) {
	m, arrived := newMock(t, small()), make(chan struct{})
	// The second part is held back until the fourth has been asked for.
	m.intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		switch first, _ := span(r); first {
		case 100_000:
			select {
			case <-arrived:
			case <-time.After(time.Minute):
				t.Error("the parts come one by one")
			}
		case 300_000:
			close(arrived)
		}
		return false
	})
	m.wantDownload(t, hub.Options{})
	if resolved := slices.DeleteFunc(m.seen(), func(r *http.Request) bool { return !strings.Contains(r.URL.Path, "/resolve/") }); len(resolved) != 1 {
		t.Errorf("%d requests count towards the rate limit", len(resolved))
	}
}

func TestNoPartsWithoutRanges(t *testing.T) {
	m := newMock(t, small())
	m.intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		r.Header.Del("Range")
		return false
	})
	m.wantDownload(t, hub.Options{})
	if sent := slices.DeleteFunc(m.seen(), func(r *http.Request) bool { return !m.onCDN(r) }); len(sent) > 2 {
		t.Errorf("the whole file was sent %d times", len(sent))
	}
}

func TestRateLimitIsWaitedOut(t *testing.T) {
	t.Parallel()
	m := newMock(t, small())
	var until atomic.Pointer[time.Time]
	m.intercept(func(w http.ResponseWriter, _ *http.Request) bool {
		if !until.CompareAndSwap(nil, new(time.Now().Add(time.Second))) {
			if time.Now().Before(*until.Load()) {
				t.Error("a request came during the pause")
			}
			return false
		}
		w.Header().Set("RateLimit", `"api";r=0;t=0`)
		w.WriteHeader(http.StatusTooManyRequests)
		return true
	})
	var told []string
	m.wantDownload(t, hub.Options{Waiting: func(why string) { told = append(told, why) }})
	if len(told) != 1 || !strings.Contains(told[0], "waiting 1s") {
		t.Errorf("the user was told %q", told)
	}
}

func TestRefusalsAreExplained(t *testing.T) {
	entry := func(path, oid string, size int) string {
		return fmt.Sprintf(`{"type": "file", "path": %q, "size": %d, "lfs": {"oid": %q, "size": %[2]d}}`, path, size, oid)
	}
	sum := strings.Repeat("0", 64)
	for _, c := range []struct {
		route, header string
		status        int
		body, token   string
		kind          error
		want          string
	}{
		{"/revision/", "X-Error-Code: RepoNotFound", 401, "", "", fault.ErrNotFound, "no such repository, or it is private | check the name; a private repository needs a token"},
		{"/revision/", "X-Error-Message: Invalid username or password.", 401, "", "", fault.ErrNotFound, "no such repository"},
		{"/revision/", "X-Error-Code: RepoNotFound", 404, "", token, fault.ErrNotFound, "check that the token is valid, and may read org/m"},
		{"/revision/", "X-Error-Code: RevisionNotFound", 404, "", "", fault.ErrNotFound, "no such branch, tag or commit"},
		{"/revision/", "X-Error-Message: Invalid credentials", 401, "", token, fault.ErrDenied, "refuses: Invalid credentials"},
		{"/revision/", "", 404, "", "", fault.ErrNotFound, "HF_ENDPOINT"},
		{"/revision/", "", 503, "", "", fault.ErrUnreachable, "503 Service Unavailable"},
		{"/revision/", "Retry-After: 7200", 429, "", "", nil, "for the next 2h0m0s | run the command again later, which resumes it; a token raises"},
		{"/revision/", "", 200, "<html>Sign in to the guest network", "", nil, "does not answer as a hub does"},
		{"/revision/", "", 200, `{"sha": "../../x"}`, "", nil, "as the commit"},
		{"/resolve/", "X-Error-Code: GatedRepo", 401, "", "", fault.ErrDenied, "/org/m, then set HF_TOKEN"},
		{"/resolve/", "X-Error-Code: GatedRepo", 403, "", token, fault.ErrDenied, "the account that the token belongs to"},
		{"/resolve/", "X-Error-Code: EgressLimitReached", 402, "", token, fault.ErrDenied, "allowance of downloads is used up"},
		{"/resolve/", "X-Error-Code: EntryNotFound", 404, "", "", nil, "lists it, but does not have it"},
		{"/resolve/", "", 200, "version https://git-lfs", "", fault.ErrCorrupt, "and offers 23"},
		{"/resolve/", "Content-Range: bytes 5-9/*", 206, "12345", "", nil, "asked for byte 0 on"},
		{"/tree/", "", 200, "[" + entry("../up", sum, 1) + "]", "", nil, "not a plain relative path"},
		{"/tree/", "", 200, "[" + entry("a", sum, 1) + "," + entry("a", sum, 1) + "]", "", nil, "twice"},
		{"/tree/", "", 200, "[" + entry("a", sum, -1) + "]", "", nil, "a size of -1"},
		{"/tree/", "", 200, "[" + entry(weights, strings.Repeat("*", 64), 1) + "]", "", nil, "no hash"},
		{"/tree/", `Link: <?again>; rel="next"`, 200, "[" + entry("a", sum, 1) + "]", "", nil, "do not end"},
	} {
		m := newMock(t, modeltest.New(1, 1, 4))
		m.intercept(func(w http.ResponseWriter, r *http.Request) bool {
			if !strings.Contains(r.URL.Path, c.route) {
				return false
			}
			if name, value, ok := strings.Cut(c.header, ": "); ok {
				w.Header().Set(name, value)
			}
			w.WriteHeader(c.status)
			fmt.Fprint(w, c.body)
			return true
		})
		_, err := download(t, hub.Options{Endpoint: m.hub.URL, Token: c.token})
		said := fmt.Sprint(err, " | ", fault.Hint(err))
		if err == nil || c.kind != nil && !errors.Is(err, c.kind) || !strings.Contains(said, c.want) || strings.Contains(said, token) {
			t.Errorf("%d %s %s: %s", c.status, c.header, c.body, said)
		}
	}
}

func TestErrorsShowNoSecret(t *testing.T) {
	m := newMock(t, small())
	m.cdn.Close()
	for _, endpoint := range []string{strings.Replace(m.hub.URL, "//", "//me:s1gned@", 1), "htp://me:s1gned@hub", "http://me:s1gned%@hub", "http://hub?s1gned"} {
		if _, err := download(t, hub.Options{Endpoint: endpoint}); err == nil || strings.Contains(err.Error(), "s1gned") {
			t.Errorf("%s: %v", endpoint, err)
		}
	}
}
