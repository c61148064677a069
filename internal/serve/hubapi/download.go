package hubapi

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"mime"
	"net/http"
	"path"
	"strconv"
	"strings"
	"time"

	"mstore/internal/lib/work"
	"mstore/internal/net/hub"
	"mstore/internal/net/link"
	"mstore/internal/repo"
	"mstore/internal/serve/httpd"
	"mstore/internal/source"
)

func (c *call) download() error {
	record, view, err := c.open()
	if err != nil {
		return err
	}
	f, ok, err := view.FileAt(record.Root, c.path)
	if err != nil {
		return err
	} else if !ok {
		return notFound(hub.EntryNotFound, "this version of %s has no file %.200s", c.model.Name, c.path)
	}
	d := draftFor(c.r, f)
	started := false
	start := func() {
		started = true
		maps.Copy(c.w.Header(), d.header)
		c.w.WriteHeader(d.status)
	}
	if d.offset == d.end {
		start()
		return nil
	}
	// The status waits for the first chunk, so that a client which comes back for a damaged one is told.
	err = c.decode(view, f, d.offset, d.end, func(data []byte) error {
		if !started {
			start()
		}
		return send(c.w, data)
	})
	if err == nil {
		return nil
	}
	if err = fmt.Errorf("%s@%s: %q: %w", c.model.Name, record.Root.Short(), f.Path, err); !started {
		return err
	}
	httpd.Failed(c.r, err) // the body falls short of its Content-Length, and net/http closes the connection
	return nil
}

// A draft is the head of a response, and the part of the file that is its body.
type draft struct {
	header      http.Header
	status      int
	offset, end int64
}

func (d *draft) Header() http.Header         { return d.header }
func (d *draft) WriteHeader(status int)      { d.status = status }
func (d *draft) Write(p []byte) (int, error) { return len(p), nil }

// draftFor leaves ranges and conditions to [http.ServeContent], by asking it for
// the head alone. Knowing where the body ends lets chunks be decoded ahead of
// the client, but none in vain.
func draftFor(r *http.Request, f repo.File) *draft {
	d := &draft{header: http.Header{}}
	d.header.Set("ETag", `"`+f.SHA256.String()+`"`)
	d.header.Set("Content-Type", "application/octet-stream")
	d.header.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": path.Base(f.Path)}))
	head := r.Clone(r.Context())
	if head.Method = http.MethodHead; strings.Contains(head.Header.Get("Range"), ",") {
		head.Header.Del("Range") // several ranges get the whole file, as HTTP allows
	}
	content := io.NewSectionReader(nil, 0, f.Size)
	http.ServeContent(d, head, "", time.Time{}, content)
	if r.Method == http.MethodGet && (d.status == http.StatusOK || d.status == http.StatusPartialContent) {
		length, _ := strconv.ParseInt(d.header.Get("Content-Length"), 10, 64)
		d.offset, _ = content.Seek(0, io.SeekCurrent)
		d.end = d.offset + length
	}
	return d
}

// decode hands emit a file's bytes from offset up to end, each chunk checked against its ID.
func (c *call) decode(view *repo.View, f repo.File, offset, end int64, emit func([]byte) error) error {
	ctx := c.r.Context()
	if err := work.Send(ctx, c.turns, struct{}{}); err != nil {
		return err
	}
	defer func() { <-c.turns }()
	chunks, at, err := view.Span(f, offset, end)
	if err != nil {
		return err
	}
	// A failure travels in order, so that all before it is sent whichever core met it first.
	type block struct {
		data []byte
		err  error
	}
	return work.Ordered(ctx, len(chunks), func(_ *struct{}, i int, b block) (block, error) {
		b.err = c.pool.With(func(s *source.Scratch) error {
			chunk, err := view.Read(s, chunks[i].ID, b.data[:0])
			if b.data = chunk.Data; err == nil && len(b.data) != chunks[i].Size {
				return errors.New("its tree gives a chunk the wrong size")
			}
			return err
		})
		return b, nil
	}, func(_ int, b block) error {
		if b.err != nil {
			return b.err
		}
		start := at
		at += int64(len(b.data))
		return emit(b.data[max(offset, start)-start : min(end, at)-start])
	})
}

// send drops a client that takes nothing for a while. It writes in portions, so that a slow one stays.
func send(w http.ResponseWriter, data []byte) error {
	const portion = 256 << 10
	control := http.NewResponseController(w)
	defer control.SetWriteDeadline(time.Time{}) //nolint:errcheck // only a closed connection refuses
	for ; len(data) > 0; data = data[min(portion, len(data)):] {
		_ = control.SetWriteDeadline(time.Now().Add(link.DefaultStall))
		if _, err := w.Write(data[:min(portion, len(data))]); err != nil {
			return err
		}
	}
	return nil
}
