package hub

import (
	"context"
	"encoding/hex"
	"fmt"
	"io/fs"
	"net/url"
	"strings"

	"mstore/internal/lib/fault"
)

const maxFileSize = 1 << 44

// A Snapshot is the files of one commit.
type Snapshot struct {
	Commit string
	Files  []*File
}

// Snapshot pins a revision to its commit, and lists that.
func (c *Client) Snapshot(ctx context.Context, a Address) (*Snapshot, error) {
	s, err := c.snapshot(ctx, a)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", a, err)
	}
	return s, nil
}

func (c *Client) snapshot(ctx context.Context, a Address) (*Snapshot, error) {
	api := c.endpoint + "/api/models/" + a.Repo
	commit, err := c.getCommit(ctx, a.Repo, api+"/revision/"+url.PathEscape(a.Revision))
	if err != nil {
		return nil, err
	}
	entries, err := c.getListing(ctx, a.Repo, api+"/tree/"+commit+"?recursive=true")
	if err != nil {
		return nil, err
	}
	files, err := filesOf(entries)
	for _, f := range files {
		f.client, f.repo, f.url = c, a.Repo, c.endpoint+"/"+a.Repo+"/resolve/"+commit+"/"+escapePath(f.Path)
	}
	return &Snapshot{commit, files}, err
}

func escapePath(path string) string {
	return strings.ReplaceAll(url.PathEscape(path), "%2F", "/")
}

func notAHub(why error) error {
	return fault.WithHint(fmt.Errorf("the server does not answer as a hub does: %w", why), "check HF_ENDPOINT, and any proxy")
}

// filesOf takes nothing in a listing on trust.
func filesOf(entries []Entry) (files []*File, err error) {
	seen := map[string]bool{}
	for _, e := range entries {
		if e.Type != TypeFile {
			continue
		}
		f := &File{Path: e.Path, Size: e.Size, Hash: e.OID}
		digits := 2 * gitHashSize
		if e.LFS != nil {
			f.Size, f.Hash, digits = e.LFS.Size, e.LFS.OID, 2*sha256Size
		}
		// A gated repository shows strangers stars in place of hashes.
		_, notHex := hex.DecodeString(f.Hash)
		if notHex != nil || len(f.Hash) != digits && len(f.Hash) != 2*sha256Size {
			f.Hash = ""
		}
		f.Hash = strings.ToLower(f.Hash)
		switch {
		case !fs.ValidPath(f.Path) || f.Path == "." || strings.ContainsRune(f.Path, 0):
			return nil, notAHub(fmt.Errorf("it lists %.200q, which is not a plain relative path", f.Path))
		case seen[f.Path]:
			return nil, notAHub(fmt.Errorf("it lists %.200q twice", f.Path))
		case f.Size < 0 || f.Size > maxFileSize:
			return nil, notAHub(fmt.Errorf("it gives %.200q a size of %d bytes", f.Path, f.Size))
		}
		files, seen[f.Path] = append(files, f), true
	}
	return files, nil
}
