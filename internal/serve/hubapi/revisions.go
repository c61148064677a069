package hubapi

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"mstore/internal/lib/work"
	"mstore/internal/net/hub"
	"mstore/internal/repo"
	"mstore/internal/repo/catalog"
	"mstore/merkle"
)

// dateOf is the one form of date that every client reads.
func dateOf(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000Z") }

// open finds the version that the call's revision names, and starts reading it.
func (c *call) open() (*catalog.Record, *repo.View, error) {
	root, err := c.root()
	if err != nil {
		return nil, nil, err
	}
	found, err := c.repo.Resolve(c.r.Context(), catalog.Ref{Name: c.model.Name, Root: root.String()})
	if err != nil {
		return nil, nil, err
	}
	c.w.Header().Set(hub.CommitHeader, hub.CommitOf(root))
	return found.Record, c.repo.View(c.r.Context()), nil
}

// root tries the revision as a commit, a tag, the main branch, the start of a
// root and, last, the commit that a version was imported from. Clients take a
// commit to be immutable, so no tag may shadow one.
func (c *call) root() (merkle.ID, error) {
	var byRoot merkle.ID
	if ref, err := catalog.ParseRef(c.model.Name + "@" + c.revision); err == nil {
		if v, err := c.model.Resolve(ref); err == nil {
			byRoot = v.Root
		}
	}
	name := strings.TrimPrefix(strings.TrimPrefix(c.revision, "refs/tags/"), "refs/heads/")
	tagged, isTag := c.model.Tags[name]
	switch {
	case !byRoot.IsZero() && (!isTag || hub.IsCommit(c.revision)):
		return byRoot, nil
	case isTag:
		return tagged, nil
	case name == hub.DefaultRevision:
		return c.model.Tags[catalog.Latest], nil
	case hub.IsCommit(c.revision):
		records, err := c.records(c.model.Versions)
		if err != nil {
			return merkle.ID{}, err
		}
		if i := slices.IndexFunc(records, func(r *catalog.Record) bool { return r.Labels[hub.CommitLabel] == c.revision }); i >= 0 {
			return records[i].Root, nil
		}
	}
	return merkle.ID{}, notFound(hub.RevisionNotFound, "%s has no tag or version %.200s", c.model.Name, c.revision)
}

// records reads the records of versions, the last first.
func (c *call) records(versions []catalog.Version) ([]*catalog.Record, error) {
	records := make([]*catalog.Record, len(versions))
	return records, work.Requests(c.r.Context(), len(records), func(i int) (err error) {
		records[i], err = c.repo.Catalog().Record(c.r.Context(), &versions[len(versions)-1-i])
		return err
	})
}

func (c *call) refs() error {
	type ref struct {
		Name   string `json:"name"`
		Ref    string `json:"ref"`
		Commit string `json:"targetCommit"`
	}
	main := cmp.Or(c.model.Tags[hub.DefaultRevision], c.model.Tags[catalog.Latest])
	refs := map[string][]ref{
		"branches": {{hub.DefaultRevision, "refs/heads/" + hub.DefaultRevision, hub.CommitOf(main)}},
		"tags":     {}, "converts": {}, "pullRequests": {},
	}
	for _, tag := range slices.Sorted(maps.Keys(c.model.Tags)) {
		refs["tags"] = append(refs["tags"], ref{tag, "refs/tags/" + tag, hub.CommitOf(c.model.Tags[tag])})
	}
	return reply(c.w, http.StatusOK, refs)
}

// commits lists a version, and those that were added before it.
func (c *call) commits() error {
	type commit struct {
		ID      string     `json:"id"`
		Authors []struct{} `json:"authors"`
		Date    string     `json:"date"`
		Title   string     `json:"title"`
		Message string     `json:"message"`
	}
	root, err := c.root()
	if err != nil {
		return err
	}
	last := slices.IndexFunc(c.model.Versions, func(v catalog.Version) bool { return v.Root == root })
	records, err := c.records(c.model.Versions[:last+1])
	if err != nil {
		return err
	}
	commits := make([]commit, len(records))
	for i, r := range records {
		title, message, _ := strings.Cut(r.Message, "\n")
		commits[i] = commit{hub.CommitOf(r.Root), []struct{}{}, dateOf(r.Created), cmp.Or(title, "Add "+r.Root.Short()), strings.TrimSpace(message)}
	}
	return reply(c.w, http.StatusOK, commits)
}
