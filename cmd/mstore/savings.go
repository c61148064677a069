package main

import (
	"mstore/internal/lib/text"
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
	var all savings
	var roots []string
	for _, ref := range refs {
		r, err := transfer(ref)
		if err != nil {
			return err
		}
		all.Add(r)
		all.Versions, roots = append(all.Versions, namedReport{ref, r}), append(roots, r.Root.String())
		if a.warn(r.Notes); !a.json && !a.quiet {
			a.printf("%s %s  %s", verb, ref, r.Root)
			_ = a.out.Flush() // the error comes again below
		}
	}
	return result(a, all, roots, func() { a.printSavings(&all.Report, opts.DryRun) })
}

func (a *app) printSavings(r *sync.Report, estimate bool) {
	moved, how := "  moved", "in "+text.Count(r.RoundTrips, "round trip")
	if r.RoundTrips == 0 {
		moved, how = "  bundle", "in files"
	}
	if estimate {
		if moved, how = "  to move", "exact"; !r.Exact {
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
