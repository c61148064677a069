package scan

import (
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"mstore/internal/lib/fault"
	"mstore/merkle"
)

// A Filter selects files by glob. A pattern with no slash is tried on every
// part of a path, any other from the top. One that matches a folder matches all
// beneath it. The zero Filter selects everything.
type Filter struct {
	Include []string // if there are any, only what they match
	Exclude []string // less what these match
}

func matches(pattern, name string) bool {
	pattern = strings.TrimSuffix(pattern, "/")
	if !strings.Contains(pattern, "/") {
		pattern = "**/" + pattern
	}
	pattern = strings.TrimPrefix(strings.TrimPrefix(pattern, "./"), "/")
	for ; name != "."; name = path.Dir(name) {
		if doublestar.MatchUnvalidated(pattern, name) {
			return true
		}
	}
	return false
}

func matchesAny(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(p string) bool { return matches(p, name) })
}

// Selects reports whether the filter takes a file of this name.
func (f Filter) Selects(name string) bool {
	return (len(f.Include) == 0 || matchesAny(f.Include, name)) && !matchesAny(f.Exclude, name)
}

// check refuses malformed patterns, and includes that match none of names.
func (f Filter) check(names []string) error {
	for _, p := range slices.Concat(f.Include, f.Exclude) {
		if !doublestar.ValidatePattern(p) {
			return fault.Errorf(fault.ErrUsage, "%q is not a valid glob", p)
		}
	}
	for _, p := range f.Include {
		if !slices.ContainsFunc(names, func(name string) bool { return matches(p, name) }) {
			err := fault.Errorf(fault.ErrUsage, "--include %q matches no file", p)
			return fault.WithHint(err, "`mstore show` lists the files; quote the pattern so that the shell leaves it alone")
		}
	}
	return nil
}

// Apply returns the selected files of a version.
func (f Filter) Apply(files []merkle.File) ([]merkle.File, error) {
	names := make([]string, len(files))
	for i := range files {
		names[i] = files[i].Path
	}
	if err := f.check(names); err != nil {
		return nil, err
	}
	files = slices.DeleteFunc(slices.Clone(files), func(file merkle.File) bool { return !f.Selects(file.Path) })
	if len(files) == 0 && len(names) > 0 {
		return nil, fault.Errorf(fault.ErrUsage, "the filters leave no file")
	}
	return files, nil
}
