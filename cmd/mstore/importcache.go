package main

import (
	"context"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/text"
	"mstore/internal/net/hub"
	"mstore/store"
)

// importCache is import --hf-cache.
func (a *app) importCache(ctx context.Context, args []string, opts *importOptions) (err error) {
	if len(args) > 1 {
		return fault.Errorf(store.ErrUsage, "--hf-cache takes one folder and no ref: each model keeps its name")
	}
	dir := hub.CacheDir()
	if len(args) == 1 {
		dir = args[0]
	}
	if opts.Labels, err = parseLabels(opts.labels); err != nil {
		return err
	}
	s, err := a.store(ctx)
	if err != nil {
		return err
	}
	opts.Progress = a.report()
	imported, err := s.ImportCache(ctx, dir, opts.AddOptions)
	if err != nil {
		return err
	}
	a.warn(imported.Notes)
	var roots []string
	rows := [][]string{{"REF", "COMMIT", "  SIZE", "STORED", ""}}
	for _, v := range imported.Versions {
		share := "already there"
		if v.New {
			share = text.Share(v.StoredBytes, v.LogicalBytes)
		}
		roots = append(roots, v.Root.String())
		rows = append(rows, []string{v.Ref, v.Commit[:8], size(v.LogicalBytes), size(v.StoredBytes), share})
	}
	rows = append(rows, []string{"together", "", size(imported.LogicalBytes), size(imported.StoredBytes), text.Share(imported.StoredBytes, imported.LogicalBytes)})
	return result(a, imported, roots, func() { a.table(rows) })
}
