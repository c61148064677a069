package upstream

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"slices"
	"strings"

	"mstore/internal/lib/fault"
	"mstore/internal/net/hub"
	"mstore/internal/repo/backend"
)

// maxListingBytes is above what the 100,000 files take that the public Hub allows.
const maxListingBytes = 30 << 20

// A listing is all that a hub says about one commit. It never changes.
type listing struct {
	Commit  string                     `json:"commit"`
	Fields  map[string]json.RawMessage `json:"fields"`
	Entries []hub.Entry                `json:"entries"` // sorted by path
}

func listingFile(name, commit string) string { return dirOf(name) + "/commit." + commit }

func (l *listing) size() (size int) {
	for key, value := range l.Fields {
		size += 64 + len(key) + len(value)
	}
	for _, e := range l.Entries {
		size += 128 + len(e.Type) + len(e.Path) + len(e.OID)
		if e.LFS != nil {
			size += len(e.LFS.OID)
		}
	}
	return size
}

// From returns the entries from the first whose path is not below path.
func (l *listing) From(path string) []hub.Entry {
	i, _ := slices.BinarySearchFunc(l.Entries, path, func(e hub.Entry, path string) int { return strings.Compare(e.Path, path) })
	return l.Entries[i:]
}

// Entry returns the file or folder at path.
func (l *listing) Entry(path string) (hub.Entry, bool) {
	if rest := l.From(path); len(rest) > 0 && rest[0].Path == path {
		return rest[0], true
	}
	return hub.Entry{}, false
}

// A Snapshot is one commit of a model on a hub. It has all the commit's files, whether they have been fetched or not.
type Snapshot struct {
	*listing
	Name   string
	cache  *Cache
	access *access
}

// snapshot pins a revision to its commit. While the hub fails, a branch names the last commit that has fetched files.
func (c *Cache) snapshot(ctx context.Context, a *access, h *holding, revision string) (*Snapshot, error) {
	address := hub.Address{Repo: h.Name, Revision: revision}
	if parsed, err := hub.ParseAddress(address.String()); err != nil || parsed != address || len(revision) > 255 {
		return nil, noRevision(h.Name, revision)
	}
	commit := revision
	if !hub.IsCommit(revision) {
		commit = h.lastCommitOf(revision)
	}
	held, err := c.knownListing(ctx, a, h, commit)
	if err != nil {
		return nil, err
	} else if held != nil && hub.IsCommit(revision) {
		return &Snapshot{held, h.Name, c, a}, nil
	}
	l, _, err := c.revisions.get(ctx, a.key(h.Name, revision), held != nil, func(ctx context.Context) (*listing, error) {
		return c.lookUp(ctx, a, address)
	})
	if isFailure(err) && held != nil {
		l, err = held, nil
	}
	if err != nil {
		return nil, err
	}
	return &Snapshot{l, h.Name, c, a}, nil
}

// lastCommitOf returns the newest commit that a revision has named, and prefers one with fetched files.
func (h *holding) lastCommitOf(revision string) string {
	commits := h.Revisions[revision]
	if i := slices.IndexFunc(commits, func(commit string) bool { return h.holds(h.Commits[commit]) }); i >= 0 {
		return commits[i]
	} else if len(commits) > 0 {
		return commits[0]
	}
	return ""
}

// knownListing returns a commit's listing from memory or from the store, or else nil.
func (c *Cache) knownListing(ctx context.Context, a *access, h *holding, commit string) (*listing, error) {
	key := a.key(h.Name, commit)
	if l, ok := c.listings.Get(key); ok || !h.holds(h.Commits[commit]) {
		return l, nil
	}
	l, err := backend.ReadSealed[listing](ctx, c.repo.Backend(), listingFile(h.Name, commit))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fault.ErrCorrupt) {
		return nil, nil // the hub has it too
	} else if err != nil {
		return nil, err
	}
	c.listings.Add(key, &l, l.size())
	return &l, nil
}

// lookUp asks the hub what a revision names, and lists that commit unless it is known.
func (c *Cache) lookUp(ctx context.Context, a *access, address hub.Address) (*listing, error) {
	name := address.Repo
	d, refusal := a.hub.Describe(ctx, address)
	h, err := c.ledgers.holding(ctx, name)
	if err != nil {
		return nil, err
	}
	code := hub.CodeOf(refusal)
	if !a.private && (d.Restricted || code == hub.GatedRepo || code == hub.RepoNotFound) {
		c.withdraw(ctx, h)
		if refusal == nil {
			return nil, notAllowed(name)
		}
	}
	if refusal != nil && code == "" && len(h.model.Versions) > 0 {
		return nil, failure(refusal) // even a 403 or a 404 may be that of a proxy, or of a token that has expired
	} else if refusal != nil {
		return nil, errorOf(refusal, name, address.Revision)
	}
	l, err := c.knownListing(ctx, a, h, d.Commit)
	if err != nil {
		return nil, err
	}
	if l == nil {
		l = &listing{Commit: d.Commit, Fields: d.Fields}
		if l.Entries, err = a.hub.Entries(ctx, name, d.Commit); err != nil {
			return nil, errorOf(err, name, address.Revision)
		} else if l.size() > maxListingBytes {
			return nil, failure(errors.New("it lists more files than a cache takes"))
		}
		c.listings.Add(a.key(name, d.Commit), l, l.size())
	}
	c.report(c.noteRevision(ctx, h, address.Revision, d.Commit), name)
	return l, nil
}

// noteRevision remembers what a branch or tag names, for when the hub is down.
func (c *Cache) noteRevision(ctx context.Context, h *holding, revision, commit string) error {
	if known := h.Revisions[revision]; hub.IsCommit(revision) || len(known) > 0 && known[0] == commit {
		return nil
	}
	return c.ledgers.update(ctx, h.Name, func(l *ledger) error {
		const remembered = 4
		commits := []string{commit}
		for i, earlier := range l.Revisions[revision] {
			mayYetArrive := i == 0
			if earlier != commit && len(commits) < remembered && (mayYetArrive || !l.Commits[earlier].IsZero()) {
				commits = append(commits, earlier)
			}
		}
		l.Revisions[revision] = commits
		return nil
	})
}

// Relay returns the hub's own reply on a route of the model's API, such as "refs". It returns nil while the hub fails.
func (s *Snapshot) Relay(ctx context.Context, route string) (json.RawMessage, error) {
	reply, _, err := s.cache.relayed.get(ctx, s.access.key(s.Name, route), true, func(ctx context.Context) (json.RawMessage, error) {
		reply, err := s.access.hub.Relay(ctx, s.Name, route)
		if err != nil {
			return nil, failure(err)
		}
		return reply, nil
	})
	if isFailure(err) {
		return nil, nil
	}
	return reply, err
}
