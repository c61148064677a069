package hub

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	weblink "github.com/peterhellberg/link"

	"mstore/internal/lib/fault"
)

// Bounds on the API's replies, which are parsed as they arrive. The public Hub allows 100,000 files.
const (
	maxReply       = 512 << 20
	maxInfoValue   = 16 << 20 // one field of a repository's description
	maxEntrySize   = 64 << 10
	maxEntries     = 1_000_000
	maxListingText = 128 << 20 // the paths and hashes of all pages
)

// getCommit returns the commit in a repository's description.
func (c *Client) getCommit(ctx context.Context, repo, address string) (commit string, err error) {
	_, err = c.getJSON(ctx, repo, address, func(r *replyReader) (err error) {
		commit, err = readCommit(r)
		return err
	})
	if err == nil && !IsCommit(commit) {
		err = notAHub(fmt.Errorf("it gives %.60q as the commit", commit))
	}
	return commit, err
}

// readCommit stops at the commit, since the list of all files follows it.
func readCommit(r *replyReader) (commit string, err error) {
	r.allow(maxInfoValue)
	if err := r.expect('{'); err != nil {
		return "", err
	}
	for r.json.More() {
		key, err := r.json.Token()
		if err != nil {
			return "", err
		}
		r.allow(maxInfoValue)
		if key == "sha" {
			err = r.json.Decode(&commit)
			return commit, err
		}
		if err := r.json.Decode(new(json.RawMessage)); err != nil {
			return "", err
		}
	}
	return "", r.expect('}')
}

// A listing is the entries of the pages so far.
type listing struct {
	entries  []Entry
	textSize int
}

// getListing returns the entries of the page at address, and of all that follow it.
func (c *Client) getListing(ctx context.Context, repo, address string) ([]Entry, error) {
	var all listing
	for address != "" {
		before := all
		next, err := c.getJSON(ctx, repo, address, func(r *replyReader) error {
			all = before // an earlier try may have broken off
			return all.readPage(r)
		})
		if err != nil {
			return nil, err
		}
		page := all.entries[len(before.entries):]
		startsOver := len(page) > 0 && len(before.entries) > 0 && page[0].Path == all.entries[0].Path
		if next != "" && (len(page) == 0 || startsOver) {
			return nil, notAHub(errors.New("the pages of its listing do not end"))
		}
		address = next
	}
	return all.entries, nil
}

func (l *listing) readPage(r *replyReader) error {
	r.allow(maxEntrySize)
	if err := r.expect('['); err != nil {
		return err
	}
	for r.json.More() {
		if len(l.entries) == maxEntries {
			return tooLargeError(fmt.Sprintf("it has more than %d files and folders", maxEntries))
		}
		var e Entry
		r.allow(maxEntrySize)
		if err := r.json.Decode(&e); err != nil {
			return err
		}
		l.textSize += len(e.Type) + len(e.Path) + len(e.OID)
		if e.LFS != nil {
			l.textSize += len(e.LFS.OID)
		}
		if l.textSize > maxListingText {
			return tooLargeError(fmt.Sprintf("its paths and hashes take more than %d MiB", maxListingText>>20))
		}
		l.entries = append(l.entries, e)
	}
	return r.expect(']')
}

// getJSON has parse read a reply, and returns the address of its next page if it has one.
func (c *Client) getJSON(ctx context.Context, repo, address string, parse func(*replyReader) error) (next string, err error) {
	err = c.retry(ctx, func() error {
		response, err := c.get(ctx, repo, address, getOptions{})
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if err := parseReply(response, parse); err != nil {
			return err
		}
		if l := weblink.ParseResponse(response)["next"]; l != nil {
			u, err := response.Request.URL.Parse(l.URI)
			if err != nil {
				return notAHub(errors.New("its link to the next page is no URL"))
			}
			next = u.String()
			if c.ownPages {
				path, _, _ := strings.Cut(address, "?")
				next = path + "?" + u.RawQuery
			}
		}
		return nil
	})
	return next, err
}

func parseReply(response *http.Response, parse func(*replyReader) error) error {
	r := newReplyReader(response.Body)
	var err error = tooLargeError(fmt.Sprintf("the hub's reply has %d bytes, and the limit is %d MiB", response.ContentLength, maxReply>>20))
	if response.ContentLength <= maxReply {
		err = parse(r)
	}
	switch {
	case err == nil:
		_, _ = io.CopyN(io.Discard, response.Body, 64<<10) // a connection is used again only after a whole reply
		return nil
	case r.networkErr != nil:
		return networkError(r.networkErr)
	case errors.As(err, new(tooLargeError)):
		return fault.WithHint(err, "check HF_ENDPOINT; if the repository is that large, download what you need with `hf download`, then use `mstore add`")
	}
	return notAHub(fmt.Errorf("its reply, of type %.60q, cannot be read: %w", response.Header.Get("Content-Type"), err))
}

// A tooLargeError names the bound that a reply exceeds.
type tooLargeError string

func (e tooLargeError) Error() string { return string(e) }

// A replyReader parses JSON value by value, and bounds each value and the whole.
type replyReader struct {
	json       *json.Decoder
	body       io.Reader
	read       int64
	valueSize  int64 // the bound on the current value
	valueEnd   int64 // where that is reached
	networkErr error
}

func newReplyReader(body io.Reader) *replyReader {
	r := &replyReader{body: body}
	r.json = json.NewDecoder(r)
	return r
}

// allow sets the bound on the next value.
func (r *replyReader) allow(size int64) { r.valueSize, r.valueEnd = size, r.json.InputOffset()+size }

// Read feeds the decoder.
func (r *replyReader) Read(p []byte) (int, error) {
	if r.read >= maxReply {
		return 0, tooLargeError(fmt.Sprintf("the hub's reply has more than %d MiB", maxReply>>20))
	}
	if r.read >= r.valueEnd {
		return 0, tooLargeError(fmt.Sprintf("a value in the hub's reply has more than %d KiB", r.valueSize>>10))
	}
	n, err := r.body.Read(p[:min(int64(len(p)), r.valueEnd-r.read)])
	r.read += int64(n)
	if err != nil && !errors.Is(err, io.EOF) {
		r.networkErr = err
	}
	return n, err
}

func (r *replyReader) expect(want json.Delim) error {
	got, err := r.json.Token()
	if err == nil && got != want {
		err = fmt.Errorf("%s is missing", want)
	}
	return err
}
