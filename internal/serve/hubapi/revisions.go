package hubapi

import (
	"cmp"
	"iter"
	"maps"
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

// open finds the version that the request's revision names, and starts reading it.
func (c *request) open() (*catalog.Record, *repo.View, error) {
	root, err := c.root()
	if err != nil {
		return nil, nil, err
	}
	found, err := c.repo.Resolve(c.r.Context(), catalog.Ref{Name: c.model.Name, Root: root.String()})
	if err != nil {
		return nil, nil, err
	}
	c.w.Header().Set(hub.CommitHeader, c.commitOf(root))
	return found.Record, c.repo.View(c.r.Context()), nil
}

// commitOf returns the commit to report for the version that the revision names. A client
// that asks for a commit looks for the files under that one, whatever the server reports.
func (c *request) commitOf(root merkle.ID) string {
	if hub.IsCommit(c.revision) {
		return c.revision
	}
	return hub.CommitOf(root)
}

// root tries the revision as a commit, a tag, the main branch, the start of a
// root and, last, the commit that a version was imported from. Clients take a
// commit to be immutable, so no tag may shadow one.
func (c *request) root() (merkle.ID, error) {
	if !c.pulled.IsZero() {
		return c.pulled, nil
	}
	var byRoot merkle.ID
	if ref, err := catalog.ParseRef(c.model.Name + "@" + c.revision); err == nil {
		if v, err := c.model.Resolve(ref); err == nil {
			byRoot = v.Root
		}
	}
	name := hub.ShortRevision(c.revision)
	tagged, isTag := c.model.Tags[name]
	switch {
	case !byRoot.IsZero() && (!isTag || hub.IsCommit(c.revision)):
		return byRoot, nil
	case isTag:
		return tagged, nil
	case name == hub.DefaultRevision:
		return c.model.Tags[catalog.Latest], nil
	case hub.IsCommit(c.revision):
		for record, err := range c.records(c.model.Versions) {
			if err != nil {
				return merkle.ID{}, err
			}
			if record.Labels[hub.CommitLabel] == c.revision {
				return record.Root, nil
			}
		}
	}
	return merkle.ID{}, notFound(hub.RevisionNotFound, "%s has no tag or version %.200s", c.model.Name, c.revision)
}

// records yields the records of versions, the last first. It holds only a few at a time.
func (c *request) records(versions []catalog.Version) iter.Seq2[*catalog.Record, error] {
	const batchSize = 16
	return func(yield func(*catalog.Record, error) bool) {
		for end := len(versions); end > 0; end -= batchSize {
			batch := make([]*catalog.Record, min(end, batchSize))
			err := work.Requests(c.r.Context(), len(batch), func(i int) (err error) {
				batch[i], err = c.repo.Catalog().Record(c.r.Context(), &versions[end-1-i])
				return err
			})
			if err != nil {
				yield(nil, err)
				return
			}
			for _, record := range batch {
				if !yield(record, nil) {
					return
				}
			}
		}
	}
}

func (c *request) refs() error {
	type ref struct {
		Name   string `json:"name"`
		Ref    string `json:"ref"`
		Commit string `json:"targetCommit"`
	}
	main := cmp.Or(c.model.Tags[hub.DefaultRevision], c.model.Tags[catalog.Latest])
	return c.replyJSON(func(out *jsonReply) error {
		out.text(`{"branches":[`)
		writeItem(out, ref{hub.DefaultRevision, "refs/heads/" + hub.DefaultRevision, hub.CommitOf(main)})
		out.text(`],"converts":[],"pullRequests":[],"tags":[`)
		for _, tag := range slices.Sorted(maps.Keys(c.model.Tags)) {
			if !writeItem(out, ref{tag, "refs/tags/" + tag, hub.CommitOf(c.model.Tags[tag])}) {
				break
			}
		}
		out.text("]}")
		return nil
	})
}

// commits lists a version, and those that were added before it.
func (c *request) commits() error {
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
	return replyList(c, func(add func(commit) bool) error {
		for r, err := range c.records(c.model.Versions[:last+1]) {
			if err != nil {
				return err
			}
			title, message, _ := strings.Cut(r.Message, "\n")
			title = cmp.Or(title, "Add "+r.Root.Short())
			if !add(commit{hub.CommitOf(r.Root), []struct{}{}, dateOf(r.Created), title, strings.TrimSpace(message)}) {
				break
			}
		}
		return nil
	})
}
