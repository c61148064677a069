package download

import (
	"io"
	"maps"
	"mime"
	"net/http"
	"path"
	"strconv"
	"strings"
	"time"

	"mstore/internal/repo"
)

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
func responseHeadFor(r *http.Request, f repo.File, etag string) *responseHead {
	h := &responseHead{header: http.Header{}}
	h.header.Set("ETag", `"`+etag+`"`)
	h.header.Set("Content-Type", "application/octet-stream")
	if f.Path != "" {
		h.header.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": path.Base(f.Path)}))
	}
	head := &http.Request{Method: http.MethodHead, Header: r.Header}
	if strings.Contains(head.Header.Get("Range"), ",") {
		head.Header = r.Header.Clone()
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
