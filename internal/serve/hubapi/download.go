package hubapi

import (
	"fmt"
	"io"
	"maps"
	"mime"
	"net/http"
	"path"
	"strconv"
	"strings"
	"time"

	"mstore/internal/net/hub"
	"mstore/internal/repo"
	"mstore/internal/serve/httpd"
	"mstore/internal/source"
)

func (c *request) download() error {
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
	head := responseHeadFor(c.r, f)
	if head.offset == head.end {
		head.writeTo(c.w)
		return nil
	}
	body := c.newFileReader(view, f, head.offset, head.end)
	defer body.Close()
	sent, err := c.sendBody(head, body)
	if err == nil {
		return nil
	}
	err = fmt.Errorf("%s@%s: %q: %w", c.model.Name, record.Root.Short(), f.Path, err)
	if sent == 0 {
		return err
	}
	httpd.Failed(c.r, err) // the body falls short of its Content-Length, and net/http closes the connection
	return nil
}

// newFileReader reads a file from offset up to end, within the server's memory.
func (c *request) newFileReader(view *repo.View, f repo.File, offset, end int64) *source.Stream {
	memory := c.memory.largeChunks
	if end-offset <= smallBodySize {
		memory = c.memory.smallChunks
	}
	reader := source.Reader{Source: view, Pool: c.scratches}
	return reader.Stream(c.r.Context(), source.Range(view, f.Node, offset, end), memory)
}

// sendBody returns how many bytes it has tried to send. The head waits for the first of
// them, so that a client which comes back for a damaged chunk is told.
func (c *request) sendBody(head *responseHead, body io.Reader) (sent int64, err error) {
	for sent < head.end-head.offset && err == nil {
		err = c.withSendBuffer(func(buf []byte) error {
			n, err := body.Read(buf)
			if err != nil {
				return err
			}
			if sent == 0 {
				head.writeTo(c.w)
			}
			sent += int64(n)
			return c.send(buf[:n])
		})
	}
	return sent, err
}

// A responseHead is a status and headers, and the part of the file that is its body.
type responseHead struct {
	header      http.Header
	status      int
	offset, end int64
}

func (h *responseHead) Header() http.Header         { return h.header }
func (h *responseHead) WriteHeader(status int)      { h.status = status }
func (h *responseHead) Write(p []byte) (int, error) { return len(p), nil }

func (h *responseHead) writeTo(w http.ResponseWriter) {
	maps.Copy(w.Header(), h.header)
	w.WriteHeader(h.status)
}

// responseHeadFor leaves ranges and conditions to [http.ServeContent], by asking it for
// the head alone. Knowing where the body ends lets chunks be decoded ahead of
// the client, but none in vain.
func responseHeadFor(r *http.Request, f repo.File) *responseHead {
	h := &responseHead{header: http.Header{}}
	h.header.Set("ETag", `"`+f.SHA256.String()+`"`)
	h.header.Set("Content-Type", "application/octet-stream")
	h.header.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": path.Base(f.Path)}))
	head := r.Clone(r.Context())
	head.Method = http.MethodHead
	if strings.Contains(head.Header.Get("Range"), ",") {
		head.Header.Del("Range") // several ranges get the whole file, as HTTP allows
	}
	content := io.NewSectionReader(nil, 0, f.Size)
	http.ServeContent(h, head, "", time.Time{}, content)
	if r.Method == http.MethodGet && (h.status == http.StatusOK || h.status == http.StatusPartialContent) {
		length, _ := strconv.ParseInt(h.header.Get("Content-Length"), 10, 64)
		h.offset, _ = content.Seek(0, io.SeekCurrent)
		h.end = h.offset + length
	}
	return h
}
