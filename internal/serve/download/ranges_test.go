package download

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"mstore/internal/serve/tokens"
	"mstore/merkle"
)

func TestFurtherRangesShareALookUp(t *testing.T) {
	s := newSite(t)
	s.add("f", "first")
	lookUps := 0
	handler := s.sender.FurtherRanges(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		lookUps++
		w.Header().Set("X-Root", s.root.String())
		s.ServeHTTP(w, r)
	}))
	ana := &tokens.Grant{Name: "ana", Scopes: tokens.Scopes{Read: []string{"a/*", "m"}}}
	var age time.Duration
	check := func(why string, grant *tokens.Grant, method, byteRange, want string, wantLookUps int) {
		t.Helper()
		w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(tokens.With(t.Context(), grant), method, "/f", nil)
		r.Header.Set("Range", byteRange)
		if found, _ := s.sender.lookUps.Get(lookUpKey(r)); found != nil {
			found.when = time.Now().Add(-age)
		}
		lookUps = 0
		handler.ServeHTTP(w, r)
		if w.Body.String() != want || lookUps != wantLookUps || w.Header().Get("X-Root") != s.root.String() {
			t.Errorf("%s: %q after %d look-ups, with %v", why, w.Body, lookUps, w.Header())
		}
	}
	age = -time.Hour // however slow the machine is
	check("the first range", ana, http.MethodGet, "bytes=0-1", "fi", 1)
	check("the next", ana, http.MethodGet, "bytes=2-9", "rst", 0)
	check("another token", &tokens.Grant{Name: "bo", Scopes: ana.Scopes}, http.MethodGet, "bytes=2-9", "rst", 1)
	check("a token that has lost a glob", &tokens.Grant{Name: "ana", Scopes: tokens.Scopes{Read: []string{"a/*"}}}, http.MethodGet, "bytes=2-9", "rst", 1)
	s.add("f", "second")
	check("a HEAD", ana, http.MethodHead, "", "", 1)
	check("the range after it", ana, http.MethodGet, "bytes=2-9", "cond", 1)
	s.add("f", "third")
	check("a resumed download", ana, http.MethodGet, "bytes=2-", "ird", 1)
	check("the range after it", ana, http.MethodGet, "bytes=0-1", "th", 1)
	age = lookUpLife
	check("a later range", ana, http.MethodGet, "bytes=2-9", "ird", 1)
}

func TestDocumentHonoursRanges(t *testing.T) {
	t.Parallel()
	const line = "0123456789"
	text := strings.Repeat(line, sendBufferSize/4)
	for byteRange, want := range map[string]string{"": text, "bytes=3-5": "345", "bytes=7-": text[7:], "bytes=-12": "89" + line, "bytes=999999999-": ""} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
		r.Header.Set("Range", byteRange)
		err := NewSender(8).Document(w, r, merkle.Sum([]byte(text)), int64(len(text)), func(out io.Writer) (err error) {
			for range len(text) / len(line) {
				_, err = io.WriteString(out, line)
			}
			return err
		})
		if err != nil || w.Body.String() != want || (w.Code == http.StatusPartialContent) != (byteRange != "" && want != "") {
			t.Errorf("%q: %d with %d bytes, and %v", byteRange, w.Code, w.Body.Len(), err)
		}
	}
}
