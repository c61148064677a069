package backend

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"mstore/internal/lib/fault"
	"mstore/internal/net/link"
)

// s3Behind returns a backend whose every request is answered by h.
func s3Behind(t *testing.T, h http.HandlerFunc) *S3 {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	for name, value := range map[string]string{
		"AWS_ENDPOINT_URL": server.URL, "AWS_ENDPOINT_URL_S3": server.URL, "AWS_EC2_METADATA_DISABLED": "true",
		"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test",
		"AWS_PROFILE": "", "AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull,
	} {
		t.Setenv(name, value)
	}
	b, err := NewS3(t.Context(), "s3://bucket/prefix", link.Dialer{})
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func TestS3ReadsRepliesWithNoLength(t *testing.T) {
	b := s3Behind(t, func(w http.ResponseWriter, _ *http.Request) {
		_ = http.NewResponseController(w).Flush()
		_, _ = io.WriteString(w, "whole")
	})
	if data, err := b.ReadAll(t.Context(), "file"); err != nil || string(data) != "whole" {
		t.Errorf("ReadAll gives %q, %v", data, err)
	}
	p := make([]byte, 6)
	if err := b.ReadAt(t.Context(), "file", p[:5], 0); err != nil || string(p[:5]) != "whole" {
		t.Errorf("ReadAt gives %q, %v", p, err)
	}
	if err := b.ReadAt(t.Context(), "file", p, 0); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("reading past the end gives %v", err)
	}
}

// A file that seems cut short would be marked as damaged.
func TestS3IgnoredRangeIsNoDamage(t *testing.T) {
	b := s3Behind(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "whole") })
	if err := b.ReadAt(t.Context(), "file", make([]byte, 2), 1); err == nil || errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("reading gives %v", err)
	}
}

func TestS3OutlastsThrottling(t *testing.T) {
	var requests atomic.Int64
	b := s3Behind(t, func(w http.ResponseWriter, _ *http.Request) {
		if requests.Add(1) == 1 {
			w.WriteHeader(http.StatusTooManyRequests)
			_, _ = io.WriteString(w, "<Error><Code>RateLimited</Code></Error>")
		}
	})
	if err := Put(t.Context(), b, "file", []byte("data")); err != nil || requests.Load() != 2 {
		t.Errorf("after %d requests: %v", requests.Load(), err)
	}
}

func TestS3RefusalsAreExplained(t *testing.T) {
	for _, c := range []struct {
		status int
		code   string
		denied bool
		hint   string
	}{
		{403, "AccessDenied", true, "check the AWS credentials"},
		{400, "ExpiredToken", true, "renew"},
		{400, "InvalidToken", true, "renew"},
		{301, "PermanentRedirect", false, "AWS_REGION"},
		{400, "AuthorizationHeaderMalformed", false, "AWS_REGION"},
		{501, "NotImplemented", false, "conditional writes"},
	} {
		b := s3Behind(t, func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(c.status)
			fmt.Fprintf(w, "<Error><Code>%s</Code></Error>", c.code)
		})
		err := Put(t.Context(), b, "file", []byte("data"))
		if errors.Is(err, fault.ErrDenied) != c.denied || errors.Is(err, fault.ErrUnreachable) || !strings.Contains(fault.Hint(err), c.hint) {
			t.Errorf("%s gives %v, with the hint %q", c.code, err, fault.Hint(err))
		}
	}
}
