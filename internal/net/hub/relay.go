package hub

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strings"

	"mstore/merkle"
)

// This file reads a hub for a server that passes on what it gets.

const (
	maxKeptField  = 64 << 10
	maxKeptFields = 256 << 10
	maxRelayed    = 2 << 20
)

// A Description is what a hub says about one revision of a repository.
type Description struct {
	Commit     string
	Restricted bool // it is gated or private
	// Fields are the reply's, apart from the list of files and any that are very long.
	Fields map[string]json.RawMessage
}

// Describe pins a revision to its commit.
func (c *Client) Describe(ctx context.Context, a Address) (d Description, err error) {
	address := c.endpoint + "/api/models/" + a.Repo + "/revision/" + url.PathEscape(a.Revision)
	_, err = c.getJSON(ctx, a.Repo, address, func(r *replyReader) (err error) {
		d, err = readDescription(r)
		return err
	})
	if err == nil && !IsCommit(d.Commit) {
		err = notAHub(fmt.Errorf("it gives %.60q as the commit", d.Commit))
	}
	return d, err
}

func readDescription(r *replyReader) (Description, error) {
	d, kept := Description{Fields: map[string]json.RawMessage{}}, 0
	r.allow(maxInfoValue)
	if err := r.expect('{'); err != nil {
		return d, err
	}
	for r.json.More() {
		token, err := r.json.Token()
		if err != nil {
			return d, err
		}
		var value json.RawMessage
		r.allow(maxInfoValue)
		if err := r.json.Decode(&value); err != nil {
			return d, err
		}
		key, _ := token.(string)
		switch key {
		case "sha":
			_ = json.Unmarshal(value, &d.Commit) // the caller checks its form
		case "gated", "private": // gated is false, "auto" or "manual"
			d.Restricted = d.Restricted || string(value) != "false" && string(value) != "null"
		}
		const overhead = 64
		if size := overhead + len(key) + len(value); key != "siblings" && size <= maxKeptField && kept+size <= maxKeptFields {
			d.Fields[key], kept = value, kept+size
		}
	}
	return d, r.expect('}')
}

// Entries returns a commit's files and folders, sorted by path. Its files have passed the checks of [Client.Snapshot].
func (c *Client) Entries(ctx context.Context, repo, commit string) ([]Entry, error) {
	entries, err := c.getListing(ctx, repo, c.endpoint+"/api/models/"+repo+"/tree/"+commit+"?recursive=true")
	if err != nil {
		return nil, err
	}
	if _, err := filesOf(entries); err != nil {
		return nil, err
	}
	slices.SortFunc(entries, func(a, b Entry) int { return strings.Compare(a.Path, b.Path) })
	return entries, nil
}

// Download writes one of a commit's files to w, over one connection at a time. A broken download goes on where
// it stopped. If the bytes are not those that the entry describes, the error is a [Mismatch], and follows the last write.
func (c *Client) Download(ctx context.Context, repo, commit string, e Entry, w io.Writer) error {
	f := e.file()
	c.locate(f, repo, commit)
	sum := NewGitHash(f.Size)
	if _, ok := f.SHA256(); ok {
		sum = merkle.NewHash()
	}
	body := &rangeReader{ctx: ctx, file: f, end: f.Size}
	defer body.Close()
	if _, err := io.CopyBuffer(io.MultiWriter(w, sum), body, make([]byte, min(f.Size+1, 256<<10))); err != nil {
		return err
	}
	if got := hex.EncodeToString(sum.Sum(nil)); got != f.Hash {
		return Mismatch(fmt.Errorf("its bytes hash to %s, and the hub lists %q", got, f.Hash))
	}
	return nil
}

// Relay returns the first page of a short reply of the API. route is what follows the repository's name, escaped.
func (c *Client) Relay(ctx context.Context, repo, route string) (reply json.RawMessage, err error) {
	_, err = c.getJSON(ctx, repo, c.endpoint+"/api/models/"+repo+"/"+route, func(r *replyReader) error {
		r.allow(maxRelayed)
		return r.json.Decode(&reply)
	})
	return reply, err
}
