package s3mock

import (
	"crypto/md5"
	"encoding/base64"
	"encoding/xml"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// Objects are the contents of a bucket. Each request takes effect at one instant.
type Objects struct {
	mu       sync.Mutex
	byKey    map[string][]byte
	pageSize int
}

// NewObjects returns contents that start as a copy of byKey, and are listed pageSize at a time.
func NewObjects(byKey map[string][]byte, pageSize int) *Objects {
	o := &Objects{byKey: map[string][]byte{}, pageSize: pageSize}
	maps.Copy(o.byKey, byKey)
	return o
}

// All returns what there is now.
func (o *Objects) All() map[string][]byte {
	o.mu.Lock()
	defer o.mu.Unlock()
	return maps.Clone(o.byKey)
}

// Answer is the [Handler] of a server that works as Amazon's does.
func (o *Objects) Answer(r *Request) Reply {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case r.IsListing():
		return o.list(r.Query)
	case r.Key == "":
		return Refuse(http.StatusBadRequest, "InvalidRequest")
	case r.Method == http.MethodGet:
		return o.get(r)
	case r.Method == http.MethodPut:
		return o.put(r)
	case r.Method == http.MethodDelete:
		delete(o.byKey, r.Key)
		return Reply{Status: http.StatusNoContent, Header: http.Header{}}
	}
	return Refuse(http.StatusMethodNotAllowed, "MethodNotAllowed")
}

func (o *Objects) get(r *Request) Reply {
	data, ok := o.byKey[r.Key]
	if !ok {
		return Refuse(http.StatusNotFound, "NoSuchKey")
	}
	if r.Header.Get("Range") == "" {
		return Reply{Status: http.StatusOK, Body: data}
	}
	var first, last int
	_, err := fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-%d", &first, &last)
	if err != nil || first < 0 || first > last || first >= len(data) {
		return Refuse(http.StatusRequestedRangeNotSatisfiable, "InvalidRange")
	}
	return Reply{Status: http.StatusPartialContent, Body: data[first:min(last+1, len(data))]}
}

func (o *Objects) put(r *Request) Reply {
	sum := md5.Sum(r.Body)
	if r.Header.Get("Content-MD5") != base64.StdEncoding.EncodeToString(sum[:]) {
		return Refuse(http.StatusBadRequest, "InvalidDigest")
	}
	_, taken := o.byKey[r.Key]
	if taken && r.Header.Get("If-None-Match") == "*" {
		return Refuse(http.StatusPreconditionFailed, "PreconditionFailed")
	}
	o.byKey[r.Key] = r.Body
	return Reply{Status: http.StatusOK}
}

type listedObject struct {
	Key  string
	Size int
}

type listedPrefix struct{ Prefix string }

type listing struct {
	XMLName               xml.Name `xml:"ListBucketResult"`
	IsTruncated           bool
	NextContinuationToken string `xml:",omitempty"`
	Contents              []listedObject
	CommonPrefixes        []listedPrefix
}

// list answers with one page. The next starts after its last name, in the contents as they are by then.
func (o *Objects) list(query url.Values) Reply {
	prefix, room := query.Get("prefix"), o.pageSize
	if limit, err := strconv.Atoi(query.Get("max-keys")); err == nil {
		room = min(room, limit)
	}
	var names []string
	for key := range o.byKey {
		rest, inside := strings.CutPrefix(key, prefix)
		folder, _, nested := strings.Cut(rest, "/")
		if nested && query.Get("delimiter") == "/" {
			key = prefix + folder + "/"
		}
		if inside && key > max(query.Get("continuation-token"), query.Get("start-after")) {
			names = append(names, key)
		}
	}
	slices.Sort(names)
	names = slices.Compact(names)
	var page listing
	if len(names) > room {
		names = names[:room]
		page.IsTruncated, page.NextContinuationToken = true, names[room-1]
	}
	for _, name := range names {
		if name != prefix && strings.HasSuffix(name, "/") {
			page.CommonPrefixes = append(page.CommonPrefixes, listedPrefix{name})
		} else {
			page.Contents = append(page.Contents, listedObject{name, len(o.byKey[name])})
		}
	}
	body, _ := xml.Marshal(page) // it has only strings and numbers
	return Reply{Status: http.StatusOK, Body: body}
}
