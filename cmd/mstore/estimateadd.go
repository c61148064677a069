package main

import (
	"context"
	"strconv"

	"mstore/internal/lib/text"
	"mstore/store"
)

// estimateAdd is add -n.
func (a *app) estimateAdd(ctx context.Context, s *store.Store, path, ref string, opts store.AddOptions) error {
	e, err := s.EstimateAdd(ctx, path, ref, opts)
	if err != nil {
		return err
	}
	a.warn(e.Notes)
	return result(a, e, []string{strconv.FormatInt(e.StoredBytes, 10)}, func() {
		a.printf("would add %s, by a sample of its chunks", ref)
		a.printSizes(&store.Added{
			LogicalBytes: e.LogicalBytes, StoredBytes: e.StoredBytes, IdenticalBytes: e.IdenticalBytes, DeltaBytes: e.DeltaBytes, NewBytes: e.NewBytes,
		})
	})
}

// estimatedStore is the result of estimate --together.
type estimatedStore struct {
	LogicalBytes int64            `json:"logical_bytes"`
	StoredBytes  int64            `json:"stored_bytes"`
	Paths        []store.Estimate `json:"paths"`
}

func (a *app) estimateTogether(ctx context.Context, paths []string, opts store.ReadOptions) error {
	opts.Progress = a.report()
	estimates, err := store.EstimateTogether(ctx, paths, opts)
	if err != nil {
		return err
	}
	all := estimatedStore{Paths: estimates}
	rows := [][]string{{"PATH", "  SIZE", "STORED", "", "BASED ON"}}
	for _, e := range estimates {
		for _, note := range e.Notes {
			a.warn([]string{e.Path + ": " + note})
		}
		all.LogicalBytes += e.LogicalBytes
		all.StoredBytes += e.StoredBytes
		rows = append(rows, []string{e.Path, size(e.LogicalBytes), size(e.StoredBytes), text.Share(e.StoredBytes, e.LogicalBytes), e.BasedOn})
	}
	rows = append(rows, []string{"together", size(all.LogicalBytes), size(all.StoredBytes), text.Share(all.StoredBytes, all.LogicalBytes), ""})
	return result(a, all, []string{strconv.FormatInt(all.StoredBytes, 10)}, func() { a.table(rows) })
}
