package group

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/repo/backend"
	"mstore/internal/repo/claim"
	"mstore/merkle"
)

// Expire deletes the parts whose claims gc has dropped, and forgets the groups that have no parts and are
// older than [claim.Life]. With unfinished set, it forgets those that have made no version at any age.
func Expire(ctx context.Context, b backend.Backend, unfinished bool) error {
	live, dead, err := listParts(ctx, b)
	if err != nil {
		return err
	}
	var files []string
	for _, name := range dead {
		files = append(files, name.path())
	}
	if err := deleteAll(ctx, b, files); err != nil {
		return err
	}
	decided, err := listGroups(ctx, b)
	if err != nil {
		return err
	}
	for _, name := range live {
		delete(decided, name.key)
	}
	keys := slices.Sorted(maps.Keys(decided))
	return work.Requests(ctx, len(keys), func(i int) error {
		// The outcome is the newer file. It goes first, so that a new group of the same ID cannot inherit it.
		files := []string{definitionPath(keys[i])}
		if decided[keys[i]] {
			files = slices.Insert(files, 0, outcomePath(keys[i]))
		}
		expired, err := isExpired(ctx, b, files[0])
		forget := expired || unfinished && !decided[keys[i]]
		for _, file := range files {
			if forget && err == nil {
				err = b.Delete(ctx, file)
			}
		}
		return err
	})
}

// listGroups returns the key of each group, and whether it has an outcome.
func listGroups(ctx context.Context, b backend.Backend) (map[string]bool, error) {
	infos, err := b.List(ctx, Dir)
	decided := map[string]bool{}
	for _, info := range infos {
		key, isOutcome := strings.CutSuffix(strings.ToLower(info.Name), outcomeSuffix)
		if _, err := merkle.ParseID(key); err == nil && !info.Dir {
			decided[key] = decided[key] || isOutcome
		}
	}
	return decided, err
}

// isExpired reports whether a definition or an outcome is old or damaged.
func isExpired(ctx context.Context, b backend.Backend, name string) (bool, error) {
	file, err := read[struct {
		Time time.Time `json:"time"`
	}](ctx, b, name)
	if errors.Is(err, fault.ErrCorrupt) {
		return true, nil
	}
	return file != nil && time.Since(file.Time) > claim.Life, err
}
