package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"mstore/merkle"
	"mstore/store"
)

func TestEveryKindHasItsDocumentedExitCode(t *testing.T) {
	page, err := os.ReadFile("../../docs/commands.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		cause error
		kind  string
		code  int
	}{
		{store.ErrUsage, "usage", 2}, {store.ErrNotFound, "not-found", 3},
		{store.ErrCorrupt, "corrupt", 4}, {merkle.ErrInvalid, "corrupt", 4},
		{store.ErrConflict, "conflict", 1}, {store.ErrTooNew, "too-new", 1},
		{store.ErrDenied, "denied", 1}, {store.ErrUnreachable, "unreachable", 1},
		{syscall.ENOSPC, "no-space", 1}, {syscall.EDQUOT, "no-space", 1},
		{fs.ErrPermission, "permission", 1}, {syscall.EROFS, "permission", 1},
		{fs.ErrNotExist, "no-such-path", 1}, {errors.New("anything"), "other", 1},
		{errors.Join(store.ErrCorrupt, fs.ErrNotExist), "corrupt", 4},
	} {
		f := classify(fmt.Errorf("wrapped: %w", c.cause))
		if f.Kind != c.kind || f.exitCode != c.code {
			t.Errorf("%v is %s with code %d, want %s with %d", c.cause, f.Kind, f.exitCode, c.kind, c.code)
		}
		if row := fmt.Sprintf("| `%s` | %d |", c.kind, c.code); !strings.Contains(string(page), row) {
			t.Errorf("commands.md has no row %s", row)
		}
	}
}

func TestFailureAfterOutput(t *testing.T) {
	for _, events := range []bool{false, true} {
		stdout, stderr := capture(t, &os.Stdout), capture(t, &os.Stderr)
		a := newApp()
		a.json, a.printsEvents = true, events
		if err := result(a, "first", nil, nil); err != nil {
			t.Fatal(err)
		}
		a.printFailure(classify(store.ErrDenied))
		const object = `{"error":{"kind":"denied","message":"not allowed","hint":""}}` + "\n"
		wantOut, wantErr := "\"first\"\n", "mstore: not allowed\n"+object
		if events {
			wantOut, wantErr = "\"first\"\n"+object, "mstore: not allowed\n"
		}
		if gotOut, gotErr := stdout(), stderr(); gotOut != wantOut || gotErr != wantErr {
			t.Errorf("with events %v, stdout has %q and stderr %q", events, gotOut, gotErr)
		}
	}
}

// capture redirects a standard stream until the function that it returns is called for the text.
func capture(t *testing.T, stream **os.File) func() string {
	file, err := os.Create(filepath.Join(t.TempDir(), "captured"))
	if err != nil {
		t.Fatal(err)
	}
	original := *stream
	*stream = file
	return func() string {
		*stream = original
		closeErr := file.Close()
		text, err := os.ReadFile(file.Name())
		if err := errors.Join(closeErr, err); err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
}
