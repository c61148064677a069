package main

import (
	"slices"

	"mstore/internal/lib/text"
	"mstore/merkle"
	"mstore/sync"
)

// savings gathers the reports of one command's transfers, and ends its output.
type savings struct {
	sync.Report
	Versions []namedReport `json:"versions"`
}

type namedReport struct {
	Ref string `json:"ref"`
	*sync.Report
}

// transferEach makes one transfer for each ref, and prints their savings. verb is "pushed" or the like.
func (a *app) transferEach(verb string, refs []string, opts sync.Options, transfer func(ref string) (*sync.Report, error)) error {
	all, err := a.runTransfers(verb, refs, nil, transfer)
	if err != nil {
		return err
	}
	return a.printTransfers(all, opts.DryRun)
}

// runTransfers makes one transfer for each ref, and prints a line as each ends. order, if set,
// has the indexes of refs in the order to take them in. The result lists them as they were given.
func (a *app) runTransfers(verb string, refs []string, order []int, transfer func(ref string) (*sync.Report, error)) (*savings, error) {
	all := &savings{Versions: make([]namedReport, len(refs))}
	for i := range refs {
		if order != nil {
			i = order[i]
		}
		ref := refs[i]
		r, err := transfer(ref)
		if err != nil {
			return nil, err
		}
		told := all.Notes
		all.Add(r)
		all.Versions[i], all.Notes = namedReport{ref, r}, told
		a.addNotes(all, r.Notes)
		if !a.json && !a.quiet {
			a.printf("%s %s  %s", verb, ref, r.Root)
			_ = a.out.Flush() // the error comes again with the result
		}
	}
	return all, nil
}

// addNotes prints and records those of the notes that are new. Each transfer repeats a store's warnings.
func (a *app) addNotes(all *savings, notes []string) {
	a.progress.Clear()
	for _, note := range notes {
		if !slices.Contains(all.Notes, note) {
			all.Notes = append(all.Notes, note)
			a.warn([]string{note})
		}
	}
}

func (s *savings) roots() (roots []merkle.ID) {
	for _, v := range s.Versions {
		roots = append(roots, v.Root)
	}
	return roots
}

func (a *app) printTransfers(all *savings, estimate bool) error {
	var quiet []string
	for _, root := range all.roots() {
		quiet = append(quiet, root.String())
	}
	return result(a, all, quiet, func() { a.printSavings(&all.Report, estimate) })
}

func (a *app) printSavings(r *sync.Report, estimate bool) {
	moved, how := "  moved", "in "+text.Count(r.RoundTrips, "round trip")
	if r.RoundTrips == 0 {
		moved, how = "  bundle", "in files"
	}
	if estimate {
		moved, how = "  to move", "exact"
		if !r.Exact {
			how = "from a sample; --exact encodes every chunk"
		}
	}
	shrunk := func(plain, sent int64) string {
		if plain == 0 {
			return ""
		}
		return "as " + text.Bytes(sent)
	}
	a.table([][]string{
		{"  full size", size(r.FullSyncBytes), ""},
		{"    identical", size(r.IdenticalBytes), ""},
		{"    delta", size(r.DeltaBytes), shrunk(r.DeltaBytes, r.DeltaSentBytes)},
		{"    new", size(r.NewBytes), shrunk(r.NewBytes, r.NewSentBytes)},
		{moved, size(r.IncrementalSyncBytes), text.Share(r.IncrementalSyncBytes, r.FullSyncBytes) + ", " + how},
		{"  saved", size(r.SavingsBytes), text.Share(r.SavingsBytes, r.FullSyncBytes)},
	})
}
