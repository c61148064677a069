package hubapi

import (
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"mstore/internal/lib/fault"
	"mstore/internal/net/hub"
	"mstore/internal/repo"
	"mstore/internal/repo/catalog"
	"mstore/internal/serve/download"
	"mstore/internal/serve/httpd"
	"mstore/internal/serve/upstream"
)

// This file answers for the models that come from a server's upstream.

// answer answers one reading of a request. m is its model, or nil if the store lacks that.
func (s *server) answer(w http.ResponseWriter, r *http.Request, ro route, m *catalog.Model) error {
	c := &request{server: s, w: w, r: r, model: m, revision: ro.revision, path: ro.path}
	snapshot, pulled, err := upstream.From(r.Context()).Revision(r.Context(), ro.name, ro.revision)
	switch {
	case snapshot != nil:
		w.Header().Set(hub.CommitHeader, snapshot.Commit)
		return ro.answerFromHub(&hubRequest{c, snapshot})
	case err != nil:
		// The store may know a commit that a version was imported from, when the upstream cannot say.
		if m == nil || !hub.IsCommit(ro.revision) || !errors.Is(err, fault.ErrUnreachable) {
			return err
		} else if _, unknown := c.root(); unknown != nil {
			return err
		}
	case m == nil || !pulled.IsZero():
		c.pulled = pulled
		if c.model, err = s.repo.Model(r.Context(), ro.name); err != nil {
			return err
		}
	}
	return ro.answer(c)
}

// answerFromUpstream tries the readings whose models the store lacks. It reports false if the upstream has none of them either.
func (s *server) answerFromUpstream(w http.ResponseWriter, r *http.Request, routes []route) (found bool, err error) {
	if upstream.From(r.Context()) == nil {
		return false, nil
	}
	for _, ro := range routes {
		r.Pattern = ro.pattern
		err := s.answer(w, r, ro, nil)
		if refusal, ok := errors.AsType[*upstream.Error](err); !ok || refusal.Code != hub.RepoNotFound {
			return true, err
		}
	}
	return false, nil
}

func statusOf(err *upstream.Error) int {
	switch err.Code {
	case "":
		return http.StatusBadGateway
	case hub.GatedRepo:
		return http.StatusForbidden
	}
	return http.StatusNotFound
}

// A hubRequest is for a model that comes from a hub. Its replies have the hub's commits and hashes.
type hubRequest struct {
	*request
	*upstream.Snapshot
}

func (c *hubRequest) download() error {
	e, ok := c.Entry(c.path)
	if !ok || e.Type != hub.TypeFile {
		return notFound(hub.EntryNotFound, "this version of %s has no file %.200s", c.Name, c.path)
	}
	size, etag := e.Content()
	file, r := repo.File{Path: e.Path, Size: size}, c.r
	if r.Method == http.MethodHead && etag != "" {
		download.Head(c.w, r, file, etag)
		return nil
	}
	if strings.HasSuffix(r.Header.Get("Range"), "-") && !c.MayResume(e) {
		r = r.Clone(r.Context())
		r.Header.Del("Range")
	}
	content, err := c.Open(r.Context(), e)
	if err != nil {
		return err
	}
	if content.Download == nil {
		damage := c.sender.FileWithETag(c.w, r, content.View, content.File, etag)
		if !errors.Is(damage, fault.ErrCorrupt) {
			return damage
		}
		httpd.Failed(r, damage)
		if content.Download, err = c.Refetch(e); err != nil {
			return err
		}
	}
	defer content.Download.Close()
	return c.sender.Arriving(c.w, r, content.Download, file, etag)
}

func (c *hubRequest) info() error {
	return c.replyJSON(func(out *jsonReply) error {
		out.text("{")
		for _, key := range slices.Sorted(maps.Keys(c.Fields)) {
			quoted, _ := json.Marshal(key) // strings always marshal
			out.text(string(quoted) + ":" + string(c.Fields[key]) + ",")
		}
		out.text(`"siblings":[`)
		for _, e := range c.Entries {
			if e.Type == hub.TypeFile && !writeItem(out, siblingOf(e)) {
				break
			}
		}
		out.text("]}")
		return nil
	})
}

func (c *hubRequest) tree() error {
	recursive, _ := strconv.ParseBool(c.r.URL.Query().Get("recursive"))
	prefix := strings.TrimPrefix(strings.TrimSuffix(c.path, "/")+"/", "/")
	entries := c.From(prefix)
	if prefix != "" && (len(entries) == 0 || !strings.HasPrefix(entries[0].Path, prefix)) {
		return notFound(hub.EntryNotFound, "this version of %s has no folder %.200s", c.Name, c.path)
	}
	return replyList(c.request, func(add func(hub.Entry) bool) error {
		for _, e := range entries {
			rest, inside := strings.CutPrefix(e.Path, prefix)
			if !inside || (recursive || !strings.Contains(rest, "/")) && !add(e) {
				break
			}
		}
		return nil
	})
}

func (c *hubRequest) pathsInfo() error {
	return c.withPaths(func(paths []string) error {
		return replyList(c.request, func(add func(hub.Entry) bool) error {
			for _, path := range paths {
				if e, ok := c.Entry(strings.TrimSuffix(path, "/")); ok && !add(e) {
					break
				}
			}
			return nil
		})
	})
}

func (c *hubRequest) refs() error {
	main := `{"name":"main","ref":"refs/heads/main","targetCommit":"` + c.Commit + `"}`
	return c.relay("refs?include_prs=1", `{"branches":[`+main+`],"converts":[],"pullRequests":[],"tags":[]}`)
}

func (c *hubRequest) commits() error {
	date, _ := json.Marshal(dateOf(time.Unix(0, 0)))
	if modified, ok := c.Fields["lastModified"]; ok {
		date = modified
	}
	return c.relay("commits/"+c.Commit, `[{"id":"`+c.Commit+`","authors":[],"date":`+string(date)+`,"title":"","message":""}]`)
}

// relay passes the hub's reply on. While the hub fails, it sends the little that the snapshot tells.
func (c *hubRequest) relay(route, otherwise string) error {
	reply, err := c.Relay(c.r.Context(), route)
	if err != nil {
		return err
	} else if reply == nil {
		reply = json.RawMessage(otherwise)
	}
	return c.replyJSON(func(out *jsonReply) error {
		out.text(string(reply))
		return nil
	})
}
