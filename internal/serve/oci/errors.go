package oci

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"mstore/internal/lib/fault"
	"mstore/internal/serve/httpd"
	"mstore/internal/serve/tokens"
)

// The distribution specification's codes, and one for the server's own failures.
const (
	codeBlobUnknown     = "BLOB_UNKNOWN"
	codeDenied          = "DENIED"
	codeDigestInvalid   = "DIGEST_INVALID"
	codeManifestUnknown = "MANIFEST_UNKNOWN"
	codeNameInvalid     = "NAME_INVALID"
	codeNameUnknown     = "NAME_UNKNOWN"
	codeUnauthorized    = "UNAUTHORIZED"
	codeUnsupported     = "UNSUPPORTED"
	codeUnknown         = "UNKNOWN"
)

// A clientError is an error whose text the client may see.
type clientError struct {
	status  int
	Code    string `json:"code"`
	Message string `json:"message"`
}

func (e *clientError) Error() string { return e.Message }

func refusal(status int, code, format string, args ...any) *clientError {
	return &clientError{status, code, fmt.Sprintf(format, args...)}
}

// denied refuses to read something, in the same words whether it exists or not.
func (c *request) denied(what string) error {
	if err := httpd.TokensError(c.r); err != nil {
		httpd.Failed(c.r, err)
		return refusal(http.StatusServiceUnavailable, codeUnknown, "the server cannot read its tokens; its log says why")
	}
	switch {
	case c.grant.HasToken():
		return refusal(http.StatusForbidden, codeDenied, "%s", c.grant.Refusal(tokens.Read, what))
	case wantsOllama(c.r): // it would take a challenge for the address of a token service
		return refusal(http.StatusForbidden, codeDenied, "%.200s is not open to anonymous readers, and ollama cannot send a token", what)
	}
	c.w.Header().Set("WWW-Authenticate", `Basic realm="mstore"`)
	return refusal(http.StatusUnauthorized, codeUnauthorized, "%s; give a token as the password, with any user name", c.grant.Refusal(tokens.Read, what))
}

// fail answers with an error. Only the text of a clientError reaches the client: any other may hold a local path.
func fail(w http.ResponseWriter, r *http.Request, err error) {
	answer := refusal(http.StatusInternalServerError, codeUnknown, "the store cannot be read; the server's log says why")
	if !errors.As(err, &answer) {
		httpd.Failed(r, err)
		if errors.Is(err, fault.ErrCorrupt) {
			answer.Message = "the stored data is damaged; run `mstore verify` on the server"
		}
	}
	body, _ := json.Marshal(map[string][]*clientError{"errors": {answer}}) // strings always marshal
	w.Header().Del(digestHeader)
	w.Header().Del("Location")
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(answer.status)
	_, _ = w.Write(body) // the client has gone
}
