package download

import (
	"maps"
	"net/http"
	"strings"
	"time"

	"mstore/internal/repo"
	"mstore/internal/serve/tokens"
	"mstore/merkle"
)

// lookUpLife is how long the ranges of one address come from one look-up of its name. A look-up
// costs more than sending 64 KiB from a folder, and takes several requests to a bucket.
const lookUpLife = time.Second

// A lookUp is what a route has made of a request for a range.
type lookUp struct {
	when    time.Time
	scopes  tokens.Scopes // of that request
	pattern string
	header  http.Header
	repo    *repo.Repo
	file    repo.File
	etag    string
}

// lookUpKey keeps tokens apart, since a route may read one address differently for each.
func lookUpKey(r *http.Request) merkle.ID {
	return merkle.Sum([]byte(tokens.From(r.Context()).Name + "\n" + r.Header.Get("Authorization") + "\n" + r.URL.RequestURI()))
}

// asksForRange leaves out a range with no end. That resumes a download, for which the route must look at the name again.
func asksForRange(r *http.Request) bool {
	byteRange := r.Header.Get("Range")
	return r.Method == http.MethodGet && byteRange != "" && !strings.HasSuffix(byteRange, "-")
}

func (s *Sender) rememberLookUp(w http.ResponseWriter, r *http.Request, view *repo.View, f repo.File, etag string) {
	const overhead = 2 << 10
	found := &lookUp{time.Now(), tokens.From(r.Context()).Scopes, r.Pattern, w.Header().Clone(), view.Repo(), f, etag}
	s.lookUps.Add(lookUpKey(r), found, overhead+len(f.Path))
}

// FurtherRanges answers a request for a range without routes, if they have just sent the same token a range
// from the same address. Any other request for the address goes to routes, and so does the range after it.
// A client that has seen a tag move therefore never gets the earlier version.
func (s *Sender) FurtherRanges(routes http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		key := lookUpKey(r)
		found, _ := s.lookUps.Get(key)
		switch {
		case found == nil:
		case !asksForRange(r) || r.Header.Get("If-Range") != "" && r.Header.Get("If-Range") != `"`+found.etag+`"`:
			s.lookUps.Add(key, nil, 256)
		case time.Since(found.when) < lookUpLife && tokens.From(r.Context()).Includes(found.scopes):
			r.Pattern = found.pattern
			maps.Copy(w.Header(), found.header)
			if s.sendFile(w, r, found.repo.View(r.Context()), found.file, found.etag) == nil {
				return
			}
			clear(w.Header()) // the route meets the failure again, and says it in its own words
		}
		routes.ServeHTTP(w, r)
	})
}
