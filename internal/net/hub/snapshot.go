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
		c.locate(f, a.Repo, commit)
	}
	return &Snapshot{commit, files}, err
}

func (c *Client) locate(f *File, repo, commit string) {
	f.client, f.repo, f.url = c, repo, c.endpoint+"/"+repo+"/resolve/"+commit+"/"+escapePath(f.Path)
}

func escapePath(path string) string {
	return strings.ReplaceAll(url.PathEscape(path), "%2F", "/")
}

func notAHub(why error) error {
	return fault.WithHint(fmt.Errorf("the server does not answer as a hub does: %w", why), "check HF_ENDPOINT, and any proxy")
}

func (e Entry) file() *File {
	size, hash := e.Content()
	return &File{Path: e.Path, Size: size, Hash: hash}
}

// Content returns a file's size, and the hash that is its ETag. The hash is empty if the hub withholds it.
func (e Entry) Content() (size int64, hash string) {
	size, hash = e.Size, e.OID
	digits := 2 * gitHashSize
	if e.LFS != nil {
		size, hash, digits = e.LFS.Size, e.LFS.OID, 2*sha256Size
	}
	// A gated repository shows strangers stars in place of hashes.
	if _, notHex := hex.DecodeString(hash); notHex != nil || len(hash) != digits && len(hash) != 2*sha256Size {
		return size, ""
	}
	return size, strings.ToLower(hash)
}

// filesOf takes nothing in a listing on trust.
func filesOf(entries []Entry) (files []*File, err error) {
	seen := map[string]bool{}
	for _, e := range entries {
		if e.Type != TypeFile {
			continue
		}
		f := e.file()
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
