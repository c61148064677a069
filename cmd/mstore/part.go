package main

import (
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"mstore/internal/lib/fault"
	"mstore/merkle"
	"mstore/store"
)

type partFlags struct {
	part, group string
	set         *pflag.FlagSet
}

func (f *partFlags) register(flags *pflag.FlagSet) {
	f.set = flags
	flags.StringVar(&f.part, "part", "", "the files are part `I/N` of the version, with I from 0")
	flags.StringVar(&f.group, "group", "", "the `ID` that the parts share; it must be new for each attempt at each version")
}

// parse returns the zero Part if neither flag was given.
func (f *partFlags) parse() (store.Part, error) {
	if !f.set.Changed("part") && !f.set.Changed("group") {
		return store.Part{}, nil
	}
	if f.part == "" || f.group == "" {
		return store.Part{}, fault.Errorf(store.ErrUsage, "--part I/N and --group ID go together, and neither may be empty")
	}
	first, second, _ := strings.Cut(f.part, "/")
	index, errIndex := strconv.Atoi(first)
	count, errCount := strconv.Atoi(second)
	if errIndex != nil || errCount != nil {
		return store.Part{}, fault.Errorf(store.ErrUsage, "--part %q is not I/N, such as 0/4", f.part)
	}
	return store.Part{Group: f.group, Index: index, Count: count}, nil
}

func (a *app) printAddedPart(ref string, part store.Part, added *store.Added) error {
	object := struct {
		Root merkle.ID `json:"root,omitzero"`
		*store.Added
	}{added.Root, added}
	return result(a, object, rootIfAny(added.Root), func() {
		a.printf("added part %d/%d of %s", part.Index, part.Count, ref)
		a.printSizes(added)
		a.printOutcome(ref, added.Root, added.MissingParts)
	})
}

func rootIfAny(root merkle.ID) []string {
	if root.IsZero() {
		return nil
	}
	return []string{root.String()}
}

func (a *app) printOutcome(ref string, root merkle.ID, missing []int) {
	if root.IsZero() {
		a.printf("waiting for %s", describeParts(missing))
	} else {
		a.printf("complete: %s  %s", ref, root)
	}
}

// describeParts names sorted parts, as in "parts 0, 2-7".
func describeParts(indexes []int) string {
	var runs []string
	for start, end := 0, 1; start < len(indexes); start, end = end, end+1 {
		for end < len(indexes) && indexes[end] == indexes[end-1]+1 {
			end++
		}
		run := strconv.Itoa(indexes[start])
		if end-start > 1 {
			run += "-" + strconv.Itoa(indexes[end-1])
		}
		runs = append(runs, run)
	}
	if len(indexes) == 1 {
		return "part " + runs[0]
	}
	return "parts " + strings.Join(runs, ", ")
}
