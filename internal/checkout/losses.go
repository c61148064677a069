package checkout

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/text"
	"mstore/internal/repo"
	"mstore/internal/repo/catalog"
	"mstore/merkle"
)

// A Query asks whether a file that is about to be lost can be brought back.
type Query struct {
	repo.FileQuery
	Remote merkle.ID // as in the Origin that the file was written with
	Store  string    // likewise
}

// FileUnchecked is the status of a file that a remote is too old to read back.
const FileUnchecked repo.FileStatus = "unchecked"

// maxNamed bounds the files that one message names.
const maxNamed = 5

// checkLosses refuses the plan if it loses a file that cannot be brought back.
func (t *Target) checkLosses() error {
	if t.opts.Force {
		return nil
	}
	statuses, err := t.statuses(t.plan.losses)
	if err != nil {
		return err
	}
	var refusals []string
	hint := "move them away, choose another folder, or let --force replace and remove them"
	pruned := map[string]int{}
	for i, l := range t.plan.losses {
		switch statuses[i] {
		case repo.FileSound:
		case repo.FilePruned:
			pruned[catalog.Ref{Name: l.recorded.Model, Root: l.recorded.Root.Short()}.String()]++
		default:
			refusals = append(refusals, fmt.Sprintf("%q %s: %s", l.name, l.why, whyNotRestorable(l.existing, statuses[i])))
		}
	}
	if slices.Contains(statuses, repo.FileDamaged) {
		hint = "mend the store with `mstore repair --from` this folder; or " + hint
	}
	if len(refusals) > 0 {
		err := fault.Errorf(fault.ErrConflict, "%s has files that mstore could not bring back:\n  %s", t.dir, firstFew(refusals, "\n  "))
		return fault.WithHint(err, hint)
	}
	for _, ref := range slices.Sorted(maps.Keys(pruned)) {
		t.addNote("overwrote or removed %s of %s, a version that has been removed from the store", text.Count(pruned[ref], "file"), ref)
	}
	return nil
}

// statuses asks the store about all the losses at once.
func (t *Target) statuses(losses []loss) ([]repo.FileStatus, error) {
	var queries []Query
	var asked []int
	for i, l := range losses {
		if l.sum.IsZero() {
			continue
		}
		q := Query{FileQuery: repo.FileQuery{SHA256: l.sum}}
		if l.asRecorded() {
			q.Model, q.Root, q.Remote, q.Store = l.recorded.Model, l.recorded.Root, l.recorded.Remote, l.recorded.Store
			q.Replaceable = !l.recorded.Adopted && q.Model != "" && q.Model == t.origin.Model
		}
		queries, asked = append(queries, q), append(asked, i)
	}
	statuses := make([]repo.FileStatus, len(losses))
	if len(queries) == 0 || t.opts.CheckFiles == nil {
		return statuses, nil
	}
	answers, err := t.opts.CheckFiles(queries)
	if err != nil {
		return nil, fmt.Errorf("checking that the files in %s can be brought back: %w", t.dir, err)
	}
	for n, i := range asked {
		if answers[n] != repo.FilePruned || queries[n].Replaceable {
			statuses[i] = answers[n]
		}
	}
	return statuses, nil
}

func whyNotRestorable(e *existing, status repo.FileStatus) string {
	switch {
	case status == repo.FileDamaged:
		return "its stored copy is damaged"
	case status == repo.FileRemoved:
		return "only a removed version had it"
	case status == FileUnchecked:
		return "the remote's mstore is too old to check for a sound copy"
	case e.sum.IsZero() && !e.info.Mode().IsRegular():
		return "it is a link or a special file"
	case e.sum.IsZero():
		return "it cannot be read"
	case !e.recorded.SHA256.IsZero() && !e.asRecorded():
		return "it has changed since mstore left it, and no stored version has it"
	}
	return "no stored version has it"
}

// planAgain catches what has happened in the folder while the chunks arrived.
// It hashes anew each file that is about to be lost.
func (t *Target) planAgain() error {
	known, allowed := map[string]Hashed{}, map[string]merkle.ID{}
	for _, e := range t.plan.kept {
		known[e.name] = Hashed{e.info, e.sum}
	}
	for _, l := range t.plan.losses {
		allowed[l.name] = l.sum
		if t.opts.Force && l.replaced || !l.info.Mode().IsRegular() { // their bytes are not at stake
			known[l.name] = Hashed{l.info, l.sum}
		}
	}
	now, err := t.makePlan(known)
	if err != nil {
		return err
	}
	var changed []string
	for _, l := range now.losses {
		if !t.opts.Force && (l.sum.IsZero() || l.sum != allowed[l.name]) {
			changed = append(changed, l.name)
		}
	}
	for name := range t.plan.kept {
		if now.kept[name] == nil {
			changed = append(changed, name)
		}
	}
	if len(changed) > 0 {
		return t.changedMeanwhile(changed...)
	}
	t.plan = now
	return nil
}

func (t *Target) changedMeanwhile(names ...string) error {
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	err := fault.Errorf(fault.ErrConflict, "%s appeared or changed in %s while mstore was at work there", quoteFew(names), t.dir)
	return fault.WithHint(err, "stop whatever else writes there, then run the command again")
}

// noteForced says what has been lost without a check.
func (t *Target) noteForced() {
	var replaced, removed []string
	for _, l := range t.plan.losses {
		if l.replaced {
			replaced = append(replaced, l.name)
		} else {
			removed = append(removed, l.name)
		}
	}
	if len(replaced) > 0 {
		t.addNote("--force replaced %s", quoteFew(replaced))
	}
	if len(removed) > 0 {
		t.addNote("--force removed %s", quoteFew(removed))
	}
}

func (t *Target) addNote(format string, args ...any) {
	t.notes = append(t.notes, fmt.Sprintf(format, args...))
}

// Notes returns what the user should be told once Finish has succeeded.
func (t *Target) Notes() []string { return t.notes }

func quoteFew(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = fmt.Sprintf("%q", name)
	}
	return firstFew(quoted, ", ")
}

func firstFew(items []string, separator string) string {
	if len(items) <= maxNamed {
		return strings.Join(items, separator)
	}
	return fmt.Sprintf("%s%sand %d more", strings.Join(items[:maxNamed], separator), separator, len(items)-maxNamed)
}
