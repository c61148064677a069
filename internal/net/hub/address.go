package hub

import (
	"net/url"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"mstore/internal/lib/fault"
	"mstore/merkle"
)

const (
	scheme = "hf://"
	// DefaultRevision is the branch that a repository's name alone stands for.
	DefaultRevision = "main"
)

var (
	repoPattern   = regexp.MustCompile(`^(\w[\w.-]*/)?\w[\w.-]*$`)
	commitPattern = regexp.MustCompile(`^[0-9a-f]{40}$`)
)

// An Address is a model repository at some branch, tag or commit.
type Address struct {
	Repo     string // NAME or ORG/NAME
	Revision string
}

// ParseAddress reads hf://ORG/NAME[@REV]. As in the Hub's own addresses, a slash in REV may be written %2F.
func ParseAddress(s string) (Address, error) {
	rest, ok := strings.CutPrefix(s, scheme)
	if !ok {
		err := fault.Errorf(fault.ErrUsage, "%q is not of the form hf://ORG/NAME[@REV]", withoutSecrets(s))
		u, _ := url.Parse(s)
		if u != nil && repoPattern.MatchString(strings.Trim(u.Path, "/")) {
			return Address{}, fault.WithHint(err, "write "+scheme+strings.Trim(u.Path, "/")+"; HF_ENDPOINT names another hub, and `mstore add` takes a folder")
		}
		return Address{}, err
	}
	repo, revision, pinned := strings.Cut(strings.TrimSuffix(rest, "/"), "@")
	if !pinned {
		revision = DefaultRevision
	}
	if kind, name, _ := strings.Cut(repo, "/"); strings.Contains(name, "/") {
		switch kind {
		case "models":
			repo = name
		case "datasets", "spaces", "buckets":
			return Address{}, fault.WithHint(fault.Errorf(fault.ErrUsage, "%s is not a model", s), "download it with `hf download`, then use `mstore add`")
		}
	}
	if !repoPattern.MatchString(repo) {
		err := fault.Errorf(fault.ErrUsage, "%q is not of the form hf://ORG/NAME[@REV]", s)
		return Address{}, fault.WithHint(err, "name a whole repository, and choose among its files with --include")
	}
	revision, err := url.PathUnescape(revision)
	if err != nil || strings.Trim(revision, ".") == "" || !utf8.ValidString(revision) || strings.ContainsFunc(revision, unicode.IsControl) {
		return Address{}, fault.Errorf(fault.ErrUsage, "%q: what follows @ must be a branch, a tag or a commit", s)
	}
	return Address{repo, revision}, nil
}

func (a Address) String() string {
	if a.Revision == DefaultRevision {
		return scheme + a.Repo
	}
	return scheme + a.Repo + "@" + url.PathEscape(a.Revision)
}

// IsCommit reports whether the Hub's clients take a revision for a commit.
func IsCommit(revision string) bool { return commitPattern.MatchString(revision) }

// ShortRevision returns a branch or tag without refs/heads/ or refs/tags/.
func ShortRevision(revision string) string {
	return strings.TrimPrefix(strings.TrimPrefix(revision, "refs/tags/"), "refs/heads/")
}

// CommitOf returns the commit that a version has in the Hub API.
func CommitOf(root merkle.ID) string { return root.String()[:40] }

// withoutSecrets drops what precedes an @ in a URL, even a malformed one, and its query.
func withoutSecrets(address string) string {
	address, _, _ = strings.Cut(address, "?")
	if start, rest, ok := strings.Cut(address, "://"); ok {
		return start + "://" + rest[strings.LastIndex(rest, "@")+1:]
	}
	return address
}
