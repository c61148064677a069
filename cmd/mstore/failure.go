package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/text"
	"mstore/merkle"
	"mstore/store"
)

const (
	exitFailure     = 1
	exitUsage       = 2
	exitNotFound    = 3
	exitDiffers     = 4
	exitInterrupted = 130
)

// errDiffers ends a command that has printed the differences itself.
var errDiffers = errors.New("differences found")

// A failure is an error as people and scripts are told of it. docs/commands.md lists the kinds.
type failure struct {
	Kind    string `json:"kind"`
	Message string `json:"message"`
	Hint    string `json:"hint"`

	exitCode int
}

// classify gives an error its kind, its exit code, and the usual next step for that kind.
func classify(err error) failure {
	f := failure{Kind: fault.KindName(err), Message: err.Error(), exitCode: exitFailure}
	switch {
	case errors.Is(err, store.ErrUsage):
		f.exitCode = exitUsage
	case errors.Is(err, store.ErrTooNew):
		f.Hint = "upgrade mstore"
	case errors.Is(err, store.ErrNotFound):
		f.exitCode, f.Hint = exitNotFound, "`mstore ls` lists the models, and `mstore ls NAME` a model's versions"
	case errors.Is(err, store.ErrCorrupt), errors.Is(err, merkle.ErrInvalid):
		f.Kind, f.exitCode, f.Hint = "corrupt", exitDiffers, "add or pull the version again from a good copy"
	case errors.Is(err, store.ErrUnreachable):
		f.Hint = "check the address and the network; running the command again resumes it"
	case f.Kind != "":
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT), errors.Is(err, syscall.EFBIG):
		f.Kind, f.Hint = "no-space", "free some space, then run the command again"
	case errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.EROFS):
		f.Kind, f.Hint = "permission", "check the permissions, or choose another place"
	case errors.Is(err, fs.ErrNotExist):
		f.Kind = "no-such-path"
	default:
		f.Kind = "other"
	}
	return f
}

// explain is classify with what is known of the command that failed.
func (a *app) explain(cmd *cobra.Command, err error) failure {
	f := classify(err)
	switch {
	case !a.started || f.exitCode == exitUsage:
		f.Kind, f.exitCode, f.Hint = "usage", exitUsage, "see `"+cmd.CommandPath()+" --help`"
	case f.exitCode == exitNotFound && a.remoteUsed:
		f.Hint += "; add --remote REMOTE for those of a remote"
	}
	if own := fault.Hint(err); own != "" {
		f.Hint = own
		// The remote suggests a command such as upgrade or rm, which must not be run on the local store.
		if a.worksOnRemote && strings.Contains(own, "`mstore ") && !strings.Contains(own, "--remote") {
			f.Hint += " (for the remote: run it there, or add --remote)"
		}
	}
	return f
}

// printFailure tells people on standard error, and with --json tells scripts too.
func (a *app) printFailure(f failure) {
	fmt.Fprintln(os.Stderr, "mstore:", text.Lines(f.Message))
	if f.Hint != "" {
		fmt.Fprintln(os.Stderr, "hint:", text.Line(f.Hint))
	}
	if !a.json {
		return
	}
	// After a result, or part of a file, standard output must get nothing more.
	if !a.stdout.used || a.printsEvents {
		if printErrorObject(os.Stdout, f) == nil {
			return
		}
	}
	_ = printErrorObject(os.Stderr, f) // there is nowhere left to complain
}

func printErrorObject(out io.Writer, f failure) error {
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(struct {
		Error failure `json:"error"`
	}{f})
}
