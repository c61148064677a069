package main

import (
	"context"
	"fmt"
	"os"

	"mstore/internal/lib/shell"
	"mstore/internal/lib/text"
	"mstore/sync"
)

// follow is pull --follow. Being stopped is how it ends, so that is no failure.
func (a *app) follow(ctx context.Context, r *sync.Remote, ref string, opts pullOptions) error {
	failed := func(err error) { a.warn([]string{err.Error() + "; trying again"}) }
	err := r.Follow(ctx, ref, opts.dir, sync.FollowOptions{FolderOptions: opts.FolderOptions, Keep: opts.keep, Failed: failed}, func(u sync.Update) error {
		line := struct {
			sync.Update
			HookError string `json:"hook_error,omitempty"`
		}{Update: u}
		a.warn(u.Notes)
		err := runHook(ctx, opts.exec, u)
		if err != nil && ctx.Err() == nil {
			line.HookError = err.Error()
			fmt.Fprintf(os.Stderr, "mstore: the --exec command failed for %s: %v\n", text.Line(u.Ref), err)
		}
		return result(a, line, []string{u.Root.String()}, func() {
			a.printf("%s is now %s (%s): moved %s, %s", opts.dir, u.Ref, u.Root.Short(),
				text.Bytes(u.IncrementalSyncBytes), text.Share(u.IncrementalSyncBytes, u.FullSyncBytes))
		})
	})
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// runHook passes the version in variables, never in the command's text.
func runHook(ctx context.Context, command string, u sync.Update) error {
	if command == "" {
		return nil
	}
	hook := shell.Command(ctx, command)
	hook.Env = append(os.Environ(), "MSTORE_PATH="+u.Path, "MSTORE_ROOT="+u.Root.String(), "MSTORE_REF="+u.Ref)
	hook.Stdout, hook.Stderr = os.Stderr, os.Stderr
	return hook.Run()
}
