package main

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"mstore/internal/lib/userdir"
)

// expandTildes does for paths what a shell does, since unit files, compose files and
// --flag=~/x pass a leading ~ on as it is. No ref starts with one.
func (a *app) expandTildes(cmd *cobra.Command, args []string) error {
	if cmd.Name() != "cat" { // its FILE is a name inside a version
		if err := a.expandEach(args); err != nil {
			return err
		}
	}
	for _, f := range givenFlags(cmd) {
		values := flagValues(f)
		if !takesLocalPath(f) || !slices.ContainsFunc(values, startsWithTilde) {
			continue
		}
		if err := a.expandEach(values); err != nil {
			return fmt.Errorf("--%s: %w", f.Name, err)
		}
		if err := replaceValues(f, values); err != nil {
			return err
		}
	}
	return nil
}

func startsWithTilde(path string) bool { return strings.HasPrefix(path, "~") }

// takesLocalPath goes by the flag's help, so that a new flag needs no entry here.
func takesLocalPath(f *pflag.Flag) bool {
	if f.Name == "remote-bin" { // its ~ is the ssh host's
		return false
	}
	return slices.ContainsFunc(strings.Fields(placeholder(f)), func(word string) bool {
		return word == "file" || word == "folder" || word == "path" || word == "remote"
	})
}

func replaceValues(f *pflag.Flag, values []string) error {
	switch v := f.Value.(type) {
	case pflag.SliceValue:
		return v.Replace(values)
	case *singleValue:
		return v.Value.Set(values[0])
	default:
		return v.Set(values[0])
	}
}

func (a *app) expandEach(paths []string) (err error) {
	for i, path := range paths {
		if paths[i], err = a.expandTilde(path); err != nil {
			return err
		}
	}
	return nil
}

// expandTilde prefers a path that exists as it is written, which may hold the user's only store.
func (a *app) expandTilde(path string) (string, error) {
	if !startsWithTilde(path) {
		return path, nil
	}
	expanded, err := userdir.ExpandTilde(path)
	if _, statErr := os.Lstat(path); statErr != nil {
		return expanded, err
	}
	if err == nil {
		a.warn([]string{fmt.Sprintf("using ./%s, which exists in the working folder; move it away for %s to mean %s", path, path, expanded)})
	}
	return "./" + path, nil
}
