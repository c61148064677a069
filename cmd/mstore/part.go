package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/text"
	"mstore/internal/repo/catalog"
	"mstore/merkle"
	"mstore/store"
	"mstore/sync"
)

type partFlags struct{ part, group string }

func (f *partFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.part, "part", "", "the files are part `I/N` of the version, with I from 0")
	flags.StringVar(&f.group, "group", "", "the `ID` that the parts share; it must be new for each attempt at each version")
}

// parse returns the zero Part if neither flag was given.
func (f *partFlags) parse() (store.Part, error) {
	if *f == (partFlags{}) {
		return store.Part{}, nil
	}
	if f.part == "" || f.group == "" {
		return store.Part{}, fault.Errorf(store.ErrUsage, "--part I/N and --group ID go together")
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

// listGroups lists the unfinished groups of the named model, or of all.
func (a *app) listGroups(ctx context.Context, from storeOrRemote, names []string) error {
	for _, name := range names {
		if err := catalog.CheckName(name); err != nil {
			return err
		}
	}
	groups, err := from.Groups(ctx)
	if err == nil && len(groups) == 0 {
		err = a.checkNamed(ctx, from)
	}
	if err != nil {
		return err
	}
	groups = slices.DeleteFunc(groups, func(g store.Group) bool {
		model, _, _ := strings.Cut(g.Ref, ":")
		return len(names) > 0 && !slices.Contains(names, model)
	})
	var ids []string
	rows := [][]string{{"GROUP", "REF", "PARTS", "  SIZE", "UPDATED", "NEEDS"}}
	for _, g := range groups {
		in := fmt.Sprintf("%d/%d", g.Count-len(g.MissingParts), g.Count)
		ids, rows = append(ids, g.ID), append(rows, []string{text.Line(g.ID), g.Ref, in, size(g.LogicalBytes), when(g.Updated), needsOf(g)})
	}
	return result(a, struct {
		Groups []store.Group `json:"groups"`
	}{append([]store.Group{}, groups...)}, ids, func() { a.table(rows) })
}

func needsOf(g store.Group) string {
	var needs []string
	if len(g.MissingParts) > 0 {
		needs = append(needs, describeParts(g.MissingParts))
	}
	if len(g.ConflictingParts) > 0 {
		needs = append(needs, describeParts(g.ConflictingParts)+" again, with --force")
	}
	if needs == nil {
		return "any part again"
	}
	return strings.Join(needs, "; ")
}

func (a *app) printPushedPart(opts sync.PushOptions, report *sync.Report) error {
	a.warn(report.Notes)
	object := struct {
		Root     merkle.ID `json:"root,omitzero"`
		Complete bool      `json:"complete"`
		*sync.Report
	}{report.Root, report.Complete, report}
	return result(a, object, rootIfAny(report.Root), func() {
		a.printf("%s part %d/%d of %s", verb("push", opts.Options), opts.Part.Index, opts.Part.Count, opts.As)
		a.printSavings(report, opts.DryRun)
		if !opts.DryRun {
			a.printOutcome(opts.As, report.Root, report.MissingParts)
		}
	})
}
