// Package s3mock is an S3 server on loopback, whose every answer a test can change, delay or withhold.
package s3mock

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
)

// A Request has been read in full, so it can be answered after its client has gone.
type Request struct {
	Method, Key string
	Query       url.Values
	Header      http.Header
	Body        []byte
}

// IsListing reports whether r asks for a page of ListObjectsV2.
func (r *Request) IsListing() bool {
	return r.Method == http.MethodGet && r.Key == "" && r.Query.Get("list-type") == "2"
}

// A Reply is the answer to a Request.
type Reply struct {
	Status int
	Header http.Header
	Body   []byte
}

// Refuse returns an error in S3's form.
func Refuse(status int, code string) Reply {
	return Reply{status, http.Header{}, fmt.Appendf(nil, "<Error><Code>%s</Code><Message>refused</Message></Error>", code)}
}

// A Handler answers the requests for one bucket, several at once.
type Handler func(*Request) Reply

// A Server has buckets, which are addressed by path.
type Server struct {
	mu      sync.Mutex
	buckets map[string]*bucket
	made    int
}

type bucket struct {
	answer      Handler
	connections map[net.Conn]bool
}

type connectionKey struct{}

// Start runs a server until the test ends. It points this process's AWS variables
// at it and at nothing else, with keys that no real server takes.
func Start(t testing.TB) *Server {
	s := &Server{buckets: map[string]*bucket{}}
	server := httptest.NewUnstartedServer(http.HandlerFunc(s.serve))
	server.Config.ConnContext = func(ctx context.Context, c net.Conn) context.Context {
		return context.WithValue(ctx, connectionKey{}, c)
	}
	server.Start()
	t.Cleanup(server.Close)
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	for name, value := range map[string]string{
		"AWS_ENDPOINT_URL": server.URL, "AWS_EC2_METADATA_DISABLED": "true",
		"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test",
		"AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull,
	} {
		t.Setenv(name, value)
	}
	return s
}

// NewBucket returns the s3:// URL of a new bucket. remove also closes the connections that were made to it.
func (s *Server) NewBucket(answer Handler) (location string, remove func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.made++
	name, b := fmt.Sprint("bucket", s.made), &bucket{answer, map[net.Conn]bool{}}
	s.buckets[name] = b
	return "s3://" + name, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.buckets, name)
		for c := range b.connections {
			_ = c.Close()
		}
	}
}

func (s *Server) handlerFor(name string, c net.Conn) Handler {
	s.mu.Lock()
	defer s.mu.Unlock()
	b := s.buckets[name]
	if b == nil {
		return func(*Request) Reply { return Refuse(http.StatusNotFound, "NoSuchBucket") }
	}
	b.connections[c] = true
	return b.answer
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler) // half a request has no effect
	}
	name, key, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	answer := s.handlerFor(name, r.Context().Value(connectionKey{}).(net.Conn))
	reply := answer(&Request{r.Method, key, r.URL.Query(), r.Header, body})
	maps.Copy(w.Header(), reply.Header)
	w.Header().Set("Content-Length", strconv.Itoa(len(reply.Body)))
	w.WriteHeader(reply.Status)
	_, _ = w.Write(reply.Body)
}
