package hub

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"time"

	"mstore/internal/lib/fault"
)

const logInHint = "set HF_TOKEN, or run `hf auth login`"

// refusal explains a response that is no success.
func (c *Client) refusal(repo string, r *http.Response) error {
	status := fmt.Sprint(r.StatusCode, " ", http.StatusText(r.StatusCode))
	message := fmt.Sprintf("%.300s", cmp.Or(r.Header.Get(MessageHeader), status))
	accessHint := "check that the token is valid, and may read " + repo
	if !c.hasToken {
		accessHint = "a private repository needs a token: " + logInHint
	}
	switch code := codeIn(r); {
	case code == GatedRepo:
		hint := "accept its terms at " + c.endpoint + "/" + repo
		if c.hasToken {
			hint += ", with the account that the token belongs to; a fine-grained token must also allow gated repositories"
		} else {
			hint += ", then " + logInHint
		}
		return fault.WithHint(fault.Errorf(fault.ErrDenied, "the repository is gated: %s", message), hint)
	case code == egressLimitReached:
		err := fault.Errorf(fault.ErrDenied, "the account's allowance of downloads is used up: %s", message)
		return fault.WithHint(err, "run the command again when the hub allows more, which resumes it")
	case code == RevisionNotFound:
		return fault.WithHint(fault.Errorf(fault.ErrNotFound, "%s has no such branch, tag or commit", c.endpoint), "check what follows @, or leave it out")
	case code == EntryNotFound:
		return fmt.Errorf("the hub lists it, but does not have it: %s", message)
	case code == RepoNotFound:
		return fault.WithHint(fault.Errorf(fault.ErrNotFound, "%s has no such repository, or it is private", c.endpoint), "check the name; "+accessHint)
	case r.StatusCode == http.StatusUnauthorized, r.StatusCode == http.StatusForbidden:
		return fault.WithHint(fault.Errorf(fault.ErrDenied, "%s refuses: %s", r.Request.URL.Host, message), accessHint)
	case r.StatusCode == http.StatusNotFound:
		return fault.WithHint(fault.Errorf(fault.ErrNotFound, "%s answers %s", r.Request.URL.Host, status), "check the name, and HF_ENDPOINT")
	case r.StatusCode == http.StatusTooManyRequests:
		limit := &rateLimit{pauseOf(r.Header, time.Now())}
		hint := "run the command again later, which resumes it"
		if !c.hasToken {
			hint += "; a token raises the limit: " + logInHint
		}
		if limit.pause > maxPause {
			return fault.WithHint(limit, hint)
		}
		return temporaryError{fault.WithHint(limit, hint)}
	case r.StatusCode == http.StatusRequestTimeout, r.StatusCode >= http.StatusInternalServerError:
		return temporaryError{fault.Errorf(fault.ErrUnreachable, "%s answers: %s", r.Request.URL.Host, message)}
	}
	return fmt.Errorf("%s answers: %s", r.Request.URL.Host, message)
}

func codeIn(r *http.Response) string {
	code := r.Header.Get(CodeHeader)
	// So as not to give private names away, the Hub answers strangers with this 401 for missing ones too.
	if code == "" && r.StatusCode == http.StatusUnauthorized && r.Header.Get(MessageHeader) == "Invalid username or password." {
		return RepoNotFound
	}
	return code
}

type codedError struct {
	error
	code string
}

func (e codedError) Unwrap() error { return e.error }

func withCode(err error, r *http.Response) error { return codedError{err, codeIn(r)} }

// CodeOf returns the value of CodeHeader with which a hub has refused a request, or "".
func CodeOf(err error) string {
	coded, _ := errors.AsType[codedError](err)
	return coded.code
}

// A rateLimit is the error for too many requests.
type rateLimit struct {
	pause time.Duration // 0 if the hub does not say
}

func (r *rateLimit) Error() string {
	if r.pause > maxPause {
		return fmt.Sprintf("the hub's rate limit is reached for the next %s", r.pause)
	}
	return "the hub's rate limit is reached"
}

// resetPattern matches a RateLimit header with no requests remaining. Every reply
// has that header, so one with some left is not the reason for a 429.
var resetPattern = regexp.MustCompile(`;\s*r\s*=\s*0\s*;\s*t\s*=\s*(\d{1,9})\b`)

// pauseOf returns how long a 429 asks for, or 0.
func pauseOf(h http.Header, now time.Time) time.Duration {
	if reset := resetPattern.FindStringSubmatch(h.Get("RateLimit")); reset != nil {
		seconds, _ := strconv.Atoi(reset[1])
		return time.Duration(seconds+1) * time.Second // t is rounded down
	}
	if seconds, err := strconv.ParseUint(h.Get("Retry-After"), 10, 32); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if until, err := http.ParseTime(h.Get("Retry-After")); err == nil {
		return max(0, until.Sub(now).Round(time.Second))
	}
	return 0
}
