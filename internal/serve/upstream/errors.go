package upstream

import (
	"context"
	"errors"

	"mstore/internal/lib/fault"
	"mstore/internal/net/hub"
)

// An Error is the upstream's refusal or failure. Its text is fit for a client, and its
// kind is ErrNotFound, ErrDenied or ErrUnreachable.
type Error struct {
	error
	// Code is the Hub API's name for a refusal. It is empty for a failure, which says nothing about the model.
	Code string
}

func (e *Error) Unwrap() error { return e.error }

func noModel(name string) *Error {
	err := fault.Errorf(fault.ErrNotFound, "there is no model called %s here, and the upstream has none or keeps it private", name)
	return &Error{err, hub.RepoNotFound}
}

func noRevision(name, revision string) *Error {
	return &Error{fault.Errorf(fault.ErrNotFound, "the upstream has no version %.200q of %s", revision, name), hub.RevisionNotFound}
}

func notAllowed(name string) *Error {
	err := fault.Errorf(fault.ErrDenied, "the upstream does not let this server have %s, which may be gated or private", name)
	return &Error{fault.WithHint(err, "the server's operator can allow it with --upstream-private and --upstream-token-file"), hub.GatedRepo}
}

// failure keeps the cause's text, but not its kind or its hint: those speak of the server's request, not the client's.
func failure(cause error) *Error {
	err := fault.Errorf(fault.ErrUnreachable, "the server needs its upstream for this, which failed: %s", cause.Error())
	return &Error{error: fault.WithHint(err, "try again later")}
}

var (
	errSlow = errors.New("it has not answered in time")
	errBusy = errors.New("too many requests are waiting for it")
)

// errorOf explains what a request about a model has met at the upstream.
func errorOf(err error, name, revision string) error {
	switch code := hub.CodeOf(err); {
	case err == nil || errors.As(err, new(*Error)):
		return err
	case code == hub.RevisionNotFound:
		return noRevision(name, revision)
	case code == hub.GatedRepo || errors.Is(err, fault.ErrDenied):
		return notAllowed(name)
	case errors.Is(err, fault.ErrNotFound):
		return noModel(name)
	case errors.Is(err, context.Canceled):
		return failure(errors.New("the server is shutting down"))
	}
	return failure(err)
}

// isFailure reports whether what is held may stand in for the upstream's answer.
func isFailure(err error) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.Code == ""
}
