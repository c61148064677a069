package hubapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/url"
	"strings"
	"time"

	"mstore/internal/net/hub"
	"mstore/internal/net/link"
)

// Bounds on a paths-info request.
const (
	maxRequestBody = 4 << 20
	maxPaths       = 10_000
)

// withPaths passes on the paths in the request's body.
func (c *request) withPaths(answer func(paths []string) error) error {
	size := c.r.ContentLength
	if size > maxRequestBody {
		return badPathsRequest()
	} else if size < 0 {
		size = maxRequestBody
	}
	// The body, a parser's copies of it, the paths, and a list of those.
	needed := 5*size + min(32*size, 64*maxPaths) + 4<<10
	release, err := c.sender.Reserve(c.w, c.r, needed)
	if err != nil {
		return err
	}
	defer release()

	paths, err := c.readPaths(size)
	if err != nil {
		return badPathsRequest()
	}
	return answer(paths)
}

func (c *request) pathsInfo() error { return c.withPaths(c.listPaths) }

// listPaths leaves out the paths that do not exist.
func (c *request) listPaths(paths []string) error {
	record, view, err := c.open()
	if err != nil {
		return err
	}
	return replyList(c, func(add func(hub.Entry) bool) error {
		more := true
		for i := 0; i < len(paths) && more; i++ {
			path := strings.TrimSuffix(paths[i], "/")
			f, isFile, err := view.FileAt(record.Root, path)
			if err == nil && !isFile {
				f, _, err = view.FileAt(record.Root, path+"/")
			}
			switch {
			case err != nil:
				return err
			case isFile:
				more = add(fileEntry(f))
			case strings.HasPrefix(f.Path, path+"/"):
				more = add(folderEntry(record.Root, path))
			}
		}
		return nil
	})
}

func badPathsRequest() error {
	message := fmt.Sprintf("send a form or a JSON object of at most %d bytes, with at most %d paths in the field paths", maxRequestBody, maxPaths)
	return &clientError{http.StatusBadRequest, "", message}
}

var errBadPaths = errors.New("no list of paths")

// readPaths reads a body of at most size bytes. huggingface_hub sends a form, and huggingface.js JSON.
func (c *request) readPaths(size int64) ([]string, error) {
	control := http.NewResponseController(c.w)
	_ = control.SetReadDeadline(time.Now().Add(link.DefaultStall)) // only a closed connection refuses
	body := bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
	if _, err := io.Copy(body, http.MaxBytesReader(c.w, c.r.Body, size)); err != nil {
		return nil, err
	}
	_ = control.SetReadDeadline(time.Time{})
	mediaType, _, _ := mime.ParseMediaType(c.r.Header.Get("Content-Type"))
	if mediaType == "application/json" {
		return pathsInJSON(body.Bytes())
	}
	return pathsInForm(body.String())
}

func pathsInForm(body string) ([]string, error) {
	var paths []string
	for field := range strings.SplitSeq(body, "&") {
		escaped, isPath := strings.CutPrefix(field, "paths=")
		if !isPath {
			continue
		}
		path, err := url.QueryUnescape(escaped)
		if err != nil || len(paths) == maxPaths {
			return nil, errBadPaths
		}
		paths = append(paths, path)
	}
	if paths == nil {
		return nil, errBadPaths
	}
	return paths, nil
}

// pathsInJSON takes a list of paths, or a single one.
func pathsInJSON(body []byte) ([]string, error) {
	var fields struct {
		Paths json.RawMessage `json:"paths"`
	}
	if err := json.Unmarshal(body, &fields); err != nil {
		return nil, err
	}
	if !bytes.HasPrefix(fields.Paths, []byte("[")) {
		var path string
		err := json.Unmarshal(fields.Paths, &path)
		return []string{path}, err
	}
	list := json.NewDecoder(bytes.NewReader(fields.Paths))
	_, _ = list.Token() // the bracket
	var paths []string
	for list.More() {
		var path string
		if list.Decode(&path) != nil || len(paths) == maxPaths {
			return nil, errBadPaths
		}
		paths = append(paths, path)
	}
	return paths, nil
}
