package hub

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"strings"

	weblink "github.com/peterhellberg/link"

	"mstore/internal/lib/fault"
)

// Bounds on what a hub may list. The public one allows 100,000 files.
const (
	maxReply    = 128 << 20
	maxEntries  = 1_000_000
	maxFileSize = 1 << 44
)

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
	info, _, err := getJSON[struct {
		SHA string `json:"sha"`
	}](ctx, c, a.Repo, api+"/revision/"+url.PathEscape(a.Revision))
	if err != nil {
		return nil, err
	}
	if !IsCommit(info.SHA) {
		return nil, notAHub(fmt.Errorf("it gives %.60q as the commit", info.SHA))
	}
	var entries []Entry
	for page := api + "/tree/" + info.SHA + "?recursive=true"; page != ""; {
		more, next, err := getJSON[[]Entry](ctx, c, a.Repo, page)
		if err != nil {
			return nil, err
		}
		if entries = append(entries, more...); len(entries) > maxEntries {
			return nil, fmt.Errorf("it has more than %d files and folders", maxEntries)
		}
		if next != "" && (len(more) == 0 || more[0].Path == entries[0].Path && len(more) < len(entries)) {
			return nil, notAHub(errors.New("the pages of its listing do not end"))
		}
		page = next
	}
	files, err := filesOf(entries)
	for _, f := range files {
		f.client, f.repo, f.url = c, a.Repo, c.endpoint+"/"+a.Repo+"/resolve/"+info.SHA+"/"+escapePath(f.Path)
	}
	return &Snapshot{info.SHA, files}, err
}

func escapePath(path string) string {
	return strings.ReplaceAll(url.PathEscape(path), "%2F", "/")
}

// getJSON returns a reply, and the address of its next page if it has one.
func getJSON[T any](ctx context.Context, c *Client, repo, address string) (value T, next string, err error) {
	err = c.retry(ctx, func() error {
		response, err := c.get(ctx, repo, address, "")
		if err != nil {
			return err
		}
		defer response.Body.Close()
		data, err := io.ReadAll(io.LimitReader(response.Body, maxReply))
		if err != nil {
			return networkError(err)
		}
		if err := json.Unmarshal(data, &value); err != nil {
			return notAHub(fmt.Errorf("its reply, of type %.60q, cannot be read: %w", response.Header.Get("Content-Type"), err))
		}
		if l := weblink.ParseResponse(response)["next"]; l != nil {
			u, err := response.Request.URL.Parse(l.URI)
			if err != nil {
				return notAHub(errors.New("its link to the next page is no URL"))
			}
			next = u.String()
		}
		return nil
	})
	return value, next, err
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
		if _, err := hex.DecodeString(f.Hash); err != nil || len(f.Hash) != digits && len(f.Hash) != 2*sha256Size {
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
