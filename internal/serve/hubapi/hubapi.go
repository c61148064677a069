// Package hubapi answers the read side of the Hugging Face Hub API from a store.
//
// A model is a repository, a tag is a revision, and the first 40 digits of a
// root are a commit. It never redirects and never pages, so it need not know the
// address that its clients use.
package hubapi

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"mstore/internal/lib/fault"
	"mstore/internal/net/hub"
	"mstore/internal/repo"
	"mstore/internal/repo/catalog"
	"mstore/internal/serve/download"
	"mstore/internal/serve/httpd"
	"mstore/internal/serve/tokens"
	"mstore/internal/serve/upstream"
	"mstore/merkle"
)

type server struct {
	repo   *repo.Repo
	sender *download.Sender
}

// Handler returns the handler for every path that has no other use. It keeps to the models that a request's grant may read.
func Handler(r *repo.Repo, sender *download.Sender) http.Handler {
	return &server{r, sender}
}

// A request is an HTTP request with the model, revision and path that its URL names.
type request struct {
	*server
	w        http.ResponseWriter
	r        *http.Request
	model    *catalog.Model
	revision string
	path     string
	pulled   merkle.ID // what the revision names on an mstore server upstream, or zero
}

// A route is one reading of a URL's path.
type route struct {
	pattern              string // for metrics
	answer               func(*request) error
	answerFromHub        func(*hubRequest) error
	name, revision, path string
}

// routesOf returns the readings of an escaped path, ORG/NAME before NAME. There
// can be several, since a model may be called "tree" or "resolve".
func routesOf(escaped string) (routes []route) {
	parts := strings.Split(strings.TrimPrefix(escaped, "/"), "/")
	for i := range parts {
		parts[i], _ = url.PathUnescape(parts[i]) // net/http has refused bad escapes
	}
	for _, nameParts := range []int{2, 1} {
		if len(parts) >= 2+nameParts && parts[0] == "api" && parts[1] == "models" {
			if r, ok := apiRoute(parts[2+nameParts:]); ok {
				r.name = strings.Join(parts[2:2+nameParts], "/")
				routes = append(routes, r)
			}
		}
		if len(parts) >= nameParts+3 && parts[nameParts] == "resolve" {
			name, path := strings.Join(parts[:nameParts], "/"), strings.Join(parts[nameParts+2:], "/")
			routes = append(routes, route{"GET /{repo}/resolve/{rev}/{path}", (*request).download, (*hubRequest).download, name, parts[nameParts+1], path})
		}
	}
	return slices.DeleteFunc(routes, func(r route) bool { return catalog.CheckName(r.name) != nil })
}

// apiRoute reads what follows a repository's name.
func apiRoute(parts []string) (route, bool) {
	const base = "/api/models/{repo}"
	n := len(parts)
	switch {
	case n == 0:
		return route{pattern: "GET " + base, answer: (*request).info, answerFromHub: (*hubRequest).info, revision: hub.DefaultRevision}, true
	case n == 1 && parts[0] == "refs":
		return route{pattern: "GET " + base + "/refs", answer: (*request).refs, answerFromHub: (*hubRequest).refs, revision: hub.DefaultRevision}, true
	case n == 1 && parts[0] == "auth-check":
		return route{
			pattern: "GET " + base + "/auth-check", revision: hub.DefaultRevision,
			answer: func(*request) error { return nil }, answerFromHub: func(*hubRequest) error { return nil },
		}, true
	case n == 2 && parts[0] == "revision":
		return route{pattern: "GET " + base + "/revision/{rev}", answer: (*request).info, answerFromHub: (*hubRequest).info, revision: parts[1]}, true
	case n == 2 && parts[0] == "commits":
		return route{pattern: "GET " + base + "/commits/{rev}", answer: (*request).commits, answerFromHub: (*hubRequest).commits, revision: parts[1]}, true
	case n == 2 && parts[0] == "paths-info":
		return route{pattern: "POST " + base + "/paths-info/{rev}", answer: (*request).pathsInfo, answerFromHub: (*hubRequest).pathsInfo, revision: parts[1]}, true
	case n >= 2 && parts[0] == "tree":
		return route{
			pattern: "GET " + base + "/tree/{rev}/{path}", answer: (*request).tree, answerFromHub: (*hubRequest).tree,
			revision: parts[1], path: strings.Join(parts[2:], "/"),
		}, true
	}
	return route{}, false
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// A stored page must not run with the rights of the server's own.
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Content-Security-Policy", "sandbox; default-src 'none'")
	w.Header().Set("Cache-Control", "private, no-cache")
	if err := s.dispatch(w, r); err != nil {
		fail(w, r, err)
	}
}

func (s *server) dispatch(w http.ResponseWriter, r *http.Request) error {
	method := strings.Replace(r.Method, http.MethodHead, http.MethodGet, 1)
	routes := slices.DeleteFunc(routesOf(r.URL.EscapedPath()), func(ro route) bool { return !strings.HasPrefix(ro.pattern, method+" ") })
	grant, hidden := tokens.From(r.Context()), false
	var absent []route
	for _, ro := range routes {
		r.Pattern = ro.pattern
		if !grant.May(tokens.Read, ro.name) {
			hidden = true
			continue
		}
		m, err := s.repo.Model(r.Context(), ro.name)
		if err == nil {
			return s.answer(w, r, ro, m)
		} else if !errors.Is(err, fault.ErrNotFound) {
			return err
		}
		absent = append(absent, ro)
	}
	if found, err := s.answerFromUpstream(w, r, absent); found {
		return err
	}
	switch {
	case hidden && !grant.HasToken():
		httpd.AskForToken(w, r)
		return nil
	case hidden: // whether it exists or not
		return notFound(hub.RepoNotFound, "%s", grant.Refusal(tokens.Read, routes[0].name))
	case len(routes) > 0:
		return notFound(hub.RepoNotFound, "there is no model called %s", routes[0].name)
	case method != http.MethodGet:
		w.Header().Set("Allow", "GET, HEAD")
		return &clientError{http.StatusMethodNotAllowed, "", "mstore answers only the read side of the Hub API; upload with `mstore push`"}
	}
	return notFound("", "mstore has nothing at this address")
}

// A clientError is an error that is the client's to mend.
type clientError struct {
	status        int
	code, message string
}

func (r *clientError) Error() string { return r.message }

func notFound(code, format string, args ...any) error {
	return &clientError{http.StatusNotFound, code, fmt.Sprintf(format, args...)}
}

// fail answers with an error. Clients remember an absence for good, so a store
// that cannot be read is never reported as one. Only the text of a clientError reaches the
// client: any other may hold a local path.
func fail(w http.ResponseWriter, r *http.Request, err error) {
	answer := &clientError{http.StatusInternalServerError, "", "the store cannot be read; the server's log says why"}
	if refusal, ok := errors.AsType[*upstream.Error](err); ok {
		answer = &clientError{statusOf(refusal), refusal.Code, strings.TrimSuffix(refusal.Error()+"; "+fault.Hint(refusal), "; ")}
		if refusal.Code == "" {
			httpd.Failed(r, err)
		}
	} else if !errors.As(err, &answer) {
		httpd.Failed(r, err)
		if errors.Is(err, fault.ErrCorrupt) {
			answer.message = "the stored data is damaged; run `mstore verify` on the server"
		}
	}
	if answer.code != "" {
		w.Header().Set(hub.CodeHeader, answer.code)
	}
	quoted := strconv.QuoteToASCII(answer.message)
	w.Header().Set(hub.MessageHeader, quoted[1:len(quoted)-1])
	body, _ := json.Marshal(map[string]string{"error": answer.message}) // strings always marshal
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(answer.status)
	_, _ = w.Write(body) // the client has gone
}
