package store

import (
	"cmp"
	"context"
	"math"
	"strconv"
	"strings"

	"mstore/internal/lib/fault"
	"mstore/internal/repo/catalog"
	"mstore/merkle"
)

// PruneOptions say which of a model's versions stay: those that any rule keeps, and the latest.
type PruneOptions struct {
	KeepLast int // the most recently added
	// KeepEvery keeps the Nth version that the model ever had, the 2Nth, and so
	// on. Removed versions still count, so pruning again takes nothing more.
	KeepEvery int
	// KeepBest has rules of the form LABEL:min or LABEL:max. Each keeps the version
	// with the best number under that label, and the newest of several.
	KeepBest []string
	DryRun   bool // work out the result, and change nothing
}

// A bestRule keeps the version whose label, times sign, is highest.
type bestRule struct {
	label string
	sign  float64
}

// Prune removes the versions of a model that no rule keeps. It refuses rules
// that keep nothing, and a label for which no version has a number.
func (s *Store) Prune(ctx context.Context, name string, opts PruneOptions) (*Removed, error) {
	if opts.KeepLast < 0 || opts.KeepEvery < 0 {
		return nil, fault.Errorf(ErrUsage, "the number of versions to keep cannot be negative")
	}
	var rules []bestRule
	for _, text := range opts.KeepBest {
		at := strings.LastIndex(text, ":")
		sign := map[string]float64{"min": -1, "max": 1}[text[at+1:]]
		if at < 1 || sign == 0 {
			return nil, fault.Errorf(ErrUsage, "%q is not LABEL:min or LABEL:max", text)
		}
		rules = append(rules, bestRule{text[:at], sign})
	}
	return s.remove(ctx, []removal{{name, func(m *catalog.Model) (_ []string, roots []merkle.ID, err error) {
		kept, err := s.best(ctx, m, rules)
		if err != nil {
			return nil, nil, err
		}
		for i, v := range m.Versions {
			if len(m.Versions)-i <= opts.KeepLast || opts.KeepEvery > 0 && v.Number%opts.KeepEvery == 0 {
				kept[v.Root] = true
			} else if !kept[v.Root] && v.Root != m.Tags[catalog.Latest] {
				roots = append(roots, v.Root)
			}
		}
		if len(kept) == 0 {
			err := fault.Errorf(ErrUsage, "this policy would keep none of the versions of %s", name)
			return nil, nil, fault.WithHint(err, "give --keep-last, --keep-every or --keep-best; `mstore rm --all "+name+"` removes them all")
		}
		return nil, roots, nil
	}}}, opts.DryRun)
}

// best returns the versions that the rules keep.
func (s *Store) best(ctx context.Context, m *catalog.Model, rules []bestRule) (map[merkle.ID]bool, error) {
	kept := map[merkle.ID]bool{}
	if len(rules) == 0 {
		return kept, nil
	}
	records, damage, err := s.repo().Records(ctx, m)
	if err := cmp.Or(err, cmp.Or(damage...)); err != nil {
		return nil, err
	}
	for _, rule := range rules {
		best, highest := -1, math.Inf(-1)
		for i, record := range records {
			// A NaN, as from a run that diverged, is never the best.
			if value, err := strconv.ParseFloat(strings.TrimSpace(record.Labels[rule.label]), 64); err == nil && rule.sign*value >= highest {
				best, highest = i, rule.sign*value
			}
		}
		if best < 0 {
			return nil, fault.WithHint(fault.Errorf(ErrUsage, "no version of %s has a number under the label %q", m.Name, rule.label), "`mstore ls "+m.Name+" --json` shows the labels")
		}
		kept[m.Versions[best].Root] = true
	}
	return kept, nil
}
