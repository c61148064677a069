package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/text"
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
	// with the best finite number under that label, and the newest of several. It also
	// keeps every version that it cannot rank: see [Store.Prune].
	KeepBest []string
	// KeepTag has globs (*, ?, [a-z], {a,b}), and keeps each version with a tag that one of them matches.
	KeepTag []string
	// Slim has globs like a [Filter]'s. If there are any, a version that no rule keeps loses only the files that match.
	// What is left takes over its tags, labels and place. This needs a store of format 2.
	Slim   []string
	DryRun bool // work out the result, and change nothing
}

// Prune removes the versions of a model that no rule keeps. It refuses rules
// that keep nothing, and a label for which no version has a number.
//
// Three kinds of version stay besides, each with a note. One is protected. One has a label that a KeepBest rule
// cannot rank: it is no number, or an infinity that would win. The third was marked with
// a further tag, and has a tag with no digit in it, such as best.
func (s *Store) Prune(ctx context.Context, name string, opts PruneOptions) (*Removed, error) {
	if err := catalog.CheckName(name); err != nil {
		return nil, err
	}
	if opts.KeepLast < 0 || opts.KeepEvery < 0 {
		return nil, fault.Errorf(ErrUsage, "the number of versions to keep cannot be negative")
	}
	rules, err := parseBestRules(opts.KeepBest)
	if err != nil {
		return nil, err
	}
	for _, glob := range opts.KeepTag {
		if !doublestar.ValidatePattern(glob) {
			return nil, fault.Errorf(ErrUsage, "%q is not a valid glob", glob)
		}
	}
	decide := func(m *catalog.Model) (decision, error) {
		p := &prunePlan{store: s, model: m, tags: m.TagsByRoot(), kept: map[merkle.ID]bool{}}
		return p.decide(ctx, opts, rules)
	}
	if len(opts.Slim) > 0 {
		return s.slim(ctx, name, opts, decide)
	}
	return s.remove(ctx, []removal{{name, catalog.OpPrune, decide}}, opts.DryRun)
}

// A bestRule keeps the version whose label, times sign, is highest.
type bestRule struct {
	label string
	sign  float64
}

func parseBestRules(texts []string) (rules []bestRule, err error) {
	for _, rule := range texts {
		at := strings.LastIndex(rule, ":")
		sign := map[string]float64{"min": -1, "max": 1}[rule[at+1:]]
		if at < 1 || sign == 0 {
			return nil, fault.Errorf(ErrUsage, "%q is not LABEL:min or LABEL:max", rule)
		}
		rules = append(rules, bestRule{rule[:at], sign})
	}
	return rules, nil
}

// score returns how good a label's value is, the higher the better. It is NaN for a run that diverged.
// rankable is false for what is no number, and for an infinity that would beat every real result.
func (r bestRule) score(value string) (score float64, rankable bool) {
	number, ok := labelNumber(value)
	score = r.sign * number
	return score, ok && !math.IsInf(score, 1)
}

// labelNumber reads a label's value as a number, and reports whether it is one.
func labelNumber(value string) (float64, bool) {
	value = strings.TrimSpace(value)
	if strings.EqualFold(value, "-nan") { // as C prints some
		return math.NaN(), true
	}
	number, err := strconv.ParseFloat(value, 64)
	return number, err == nil && !strings.Contains(value, "_") // Go reads 0_32 as 32
}

// best returns the index of the newest record with the highest finite score, or -1.
func (r bestRule) best(records []*catalog.Record) int {
	best, highest := -1, -math.MaxFloat64
	for i, record := range records {
		score, rankable := r.score(record.Labels[r.label])
		if rankable && score >= highest {
			best, highest = i, score
		}
	}
	return best
}

// A prunePlan works out which versions of one model stay.
type prunePlan struct {
	store *Store
	model *catalog.Model
	tags  map[merkle.ID][]string
	kept  map[merkle.ID]bool
	notes []string
}

func (p *prunePlan) decide(ctx context.Context, opts PruneOptions, rules []bestRule) (decision, error) {
	m := p.model
	var records []*catalog.Record // of m.Versions, if there are rules
	if len(rules) > 0 {
		read, damage, err := p.store.repo().Records(ctx, m)
		if err := cmp.Or(err, cmp.Or(damage...)); err != nil {
			return decision{}, err
		}
		records = read
	}
	if err := p.keepByRules(opts, rules, records); err != nil {
		return decision{}, err
	}
	p.kept[m.Tags[catalog.Latest]] = true
	p.keepProtected()
	if err := p.keepMarked(ctx); err != nil {
		return decision{}, err
	}
	for _, rule := range rules {
		p.keepUnrankable(rule, records)
	}
	for _, rule := range rules {
		p.noteUnlabelled(rule, records)
	}
	d := decision{notes: p.notes}
	for _, v := range m.Versions {
		if !p.kept[v.Root] {
			d.roots = append(d.roots, v.Root)
		}
	}
	return d, nil
}

func (p *prunePlan) keepByRules(opts PruneOptions, rules []bestRule, records []*catalog.Record) error {
	m := p.model
	for _, rule := range rules {
		best := rule.best(records)
		if best < 0 {
			err := fault.Errorf(ErrUsage, "no version of %s has a number under the label %q", m.Name, rule.label)
			return fault.WithHint(err, "`mstore ls "+m.Name+" --json` shows the labels")
		}
		p.kept[m.Versions[best].Root] = true
	}
	for i, v := range m.Versions {
		recent := len(m.Versions)-i <= opts.KeepLast
		nth := opts.KeepEvery > 0 && v.Number%opts.KeepEvery == 0
		if recent || nth {
			p.kept[v.Root] = true
		}
	}
	for _, glob := range opts.KeepTag {
		p.keepTagged(glob)
	}
	if len(p.kept) == 0 {
		err := fault.Errorf(ErrUsage, "this policy would keep none of the versions of %s", m.Name)
		return fault.WithHint(err, "give --keep-last, --keep-every, --keep-best or --keep-tag; `mstore rm --all "+m.Name+"` removes them all")
	}
	return nil
}

func (p *prunePlan) keepTagged(glob string) {
	matched := false
	for tag, root := range p.model.Tags {
		if doublestar.MatchUnvalidated(glob, tag) {
			p.kept[root], matched = true, true
		}
	}
	if !matched {
		p.notes = append(p.notes, fmt.Sprintf("no tag of %s matches %q", p.model.Name, glob))
	}
}

func (p *prunePlan) keepProtected() {
	for _, tag := range slices.Sorted(maps.Keys(p.model.Protected)) {
		if root := p.model.Tags[tag]; !p.kept[root] {
			p.kept[root] = true
			p.notes = append(p.notes, fmt.Sprintf("kept %s:%s, because it is protected", p.model.Name, tag))
		}
	}
}

// keepAnyway keeps a version that no rule keeps, and says why.
func (p *prunePlan) keepAnyway(root merkle.ID, why string) {
	p.kept[root] = true
	ref, byRoot := catalog.RefAmong(p.model.Name, root, p.tags[root]), catalog.RefAmong(p.model.Name, root, nil)
	p.notes = append(p.notes, fmt.Sprintf("kept %s, because %s; `mstore rm %s` removes it", ref, why, byRoot))
}

// keepMarked keeps the versions that someone has singled out with a tag such as best. Every
// step may have a tag of its own, or several with numbers, so those cannot protect it.
func (p *prunePlan) keepMarked(ctx context.Context) error {
	for i, v := range p.model.Versions {
		tags := p.tags[v.Root]
		word := slices.IndexFunc(tags, func(tag string) bool { return !strings.ContainsAny(tag, "0123456789") })
		if p.kept[v.Root] || word < 0 {
			continue
		}
		if len(tags) == 1 {
			record, err := p.store.repo().Catalog().Record(ctx, &p.model.Versions[i])
			if err != nil && !errors.Is(err, ErrCorrupt) {
				return err
			}
			if err == nil && slices.Contains(record.EntryTags, tags[0]) {
				continue // it was added under this tag
			}
		}
		p.keepAnyway(v.Root, "it is tagged "+strings.Join(tags, " and "))
	}
	return nil
}

func (p *prunePlan) keepUnrankable(rule bestRule, records []*catalog.Record) {
	for i, v := range p.model.Versions {
		value, labelled := records[i].Labels[rule.label]
		_, rankable := rule.score(value)
		if labelled && !rankable && !p.kept[v.Root] {
			p.keepAnyway(v.Root, fmt.Sprintf("its label %s=%.40q is not a finite number", rule.label, value))
		}
	}
}

func (p *prunePlan) noteUnlabelled(rule bestRule, records []*catalog.Record) {
	count := 0
	for i, v := range p.model.Versions {
		_, labelled := records[i].Labels[rule.label]
		if !labelled && !p.kept[v.Root] {
			count++
		}
	}
	if count > 0 {
		p.notes = append(p.notes, fmt.Sprintf("no rule keeps %s without the label %s", text.Count(count, "version"), rule.label))
	}
}
