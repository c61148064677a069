package store

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"mstore/internal/lib/text"
	"mstore/internal/repo/catalog"
	"mstore/merkle"
)

// WithWho returns a context under which each change to a store is logged as who's. Otherwise
// it is the local user's. This holds for all that writes with the context, a received push too.
func WithWho(ctx context.Context, who string) context.Context { return catalog.WithWho(ctx, who) }

// A LogEntry is one change to a model.
type LogEntry struct {
	Entry int       `json:"entry"` // its number, from 1
	Time  time.Time `json:"time"`
	Who   string    `json:"who"` // empty if the store had format 1 then
	// Op is add, tag, remove, prune, slim, label, protect, unprotect, undo,
	// move-in, move-out, mirror, repair, fence or lost. Later releases may add more.
	Op       string      `json:"op"`
	Summary  string      `json:"summary"`             // for people
	Roots    []merkle.ID `json:"roots,omitempty"`     // the versions that it added, tagged or changed
	Removed  []merkle.ID `json:"removed,omitempty"`   // those that it removed
	UndoneBy int         `json:"undone_by,omitempty"` // the entry that last took it back
}

// Log returns all that was done to a model, the newest first. A model whose versions have all gone still has its log.
func (s *Store) Log(ctx context.Context, name string) ([]LogEntry, error) {
	log, err := s.readLog(ctx, name)
	if err != nil {
		return nil, err
	}
	var entries []LogEntry
	err = catalog.Walk(name, log, func(before *catalog.Model, e *catalog.Entry) {
		shown := LogEntry{Entry: len(entries) + 1, Time: e.Time, Who: e.Who, Op: string(e.Op), Summary: summarise(before, e), Removed: e.Roots}
		if !e.Root.IsZero() {
			shown.Roots = []merkle.ID{e.Root}
		}
		shown.Roots = append(shown.Roots, rootsOf(e.Versions)...)
		if e.Undoes > 0 && e.Undoes <= len(entries) {
			entries[e.Undoes-1].UndoneBy = shown.Entry
		}
		entries = append(entries, shown)
	})
	slices.Reverse(entries)
	return entries, err
}

// readLog returns ErrNotFound for a name that was never used. An entry's Other is empty if that model is hidden.
func (s *Store) readLog(ctx context.Context, name string) ([]catalog.Entry, error) {
	m, err := s.repo().Catalog().Model(ctx, name)
	if err == nil && m.Entries == 0 {
		m, err = s.repo().Model(ctx, name)
	}
	if err != nil {
		return nil, err
	}
	log, err := s.repo().Catalog().Log(ctx, m)
	if hidden := catalog.Hidden(ctx); hidden != nil {
		log = slices.Clone(log)
		for i := range log {
			if hidden(log[i].Other) {
				log[i].Other = ""
			}
		}
	}
	return log, err
}

func rootsOf(versions []catalog.Version) (roots []merkle.ID) {
	for _, v := range versions {
		roots = append(roots, v.Root)
	}
	return roots
}

// summarise says in a line what an entry did to a model.
func summarise(before *catalog.Model, e *catalog.Entry) string {
	switch e.Op {
	case catalog.OpAdd, catalog.OpTag:
		line := e.Root.Short()
		if len(e.Tags) > 0 {
			line += " as " + strings.Join(e.Tags, ", ")
		}
		for _, tag := range movedTags(before, e) {
			line += fmt.Sprintf("; %s was %s", tag, before.Tags[tag].Short())
		}
		return line
	case catalog.OpRemove, catalog.OpPrune, catalog.OpSlim:
		names := shortNames(before, e.Roots)
		for _, tag := range e.Tags {
			names = append(names, "the tag "+tag)
		}
		return firstFew(names)
	case catalog.OpLabel:
		return summariseLabels(before, e)
	case catalog.OpProtect, catalog.OpUnprotect:
		return firstFew(slices.Concat(e.Protect, e.Unprotect))
	case catalog.OpUndo:
		return fmt.Sprint("entry ", e.Undoes)
	case catalog.OpMoveIn:
		return text.Count(len(e.Versions), "version") + " from " + cmp.Or(e.Other, "another model")
	case catalog.OpMoveOut:
		return text.Count(len(e.Roots), "version") + " to " + cmp.Or(e.Other, "another model")
	case catalog.OpFence:
		return "gc dropped an unfinished write"
	case catalog.OpLost:
		return "written by repair"
	}
	return fmt.Sprintf("%s listed, %d removed", text.Count(len(e.Versions), "version"), len(e.Roots))
}

func summariseLabels(before *catalog.Model, e *catalog.Entry) string {
	words := shortNames(before, rootsOf(e.Versions))
	for _, v := range e.Versions {
		if v.Notes == nil {
			continue
		}
		for _, key := range slices.Sorted(maps.Keys(v.Notes.Labels)) {
			words = append(words, fmt.Sprintf("%.40s=%.40s", key, v.Notes.Labels[key]))
		}
		if v.Notes.Message != "" {
			words = append(words, fmt.Sprintf(`"%.40s"`, v.Notes.Message))
		}
	}
	return strings.Join(words, " ")
}

// movedTags returns the tags that an add or a tag took from other versions. It is the
// rule for an add to move latest, so that does not count.
func movedTags(before *catalog.Model, e *catalog.Entry) (moved []string) {
	for _, tag := range e.Tags {
		old, taken := before.Tags[tag]
		if taken && old != e.Root && (tag != catalog.Latest || e.Op == catalog.OpTag) {
			moved = append(moved, tag)
		}
	}
	return moved
}

// shortNames calls each version by its first lasting tag, or else by its root.
func shortNames(m *catalog.Model, roots []merkle.ID) (names []string) {
	first := map[merkle.ID]string{}
	for _, root := range roots {
		first[root] = ""
	}
	for tag, root := range m.Tags {
		if known, wanted := first[root]; wanted && tag != catalog.Latest && (known == "" || tag < known) {
			first[root] = tag
		}
	}
	for _, root := range roots {
		names = append(names, cmp.Or(first[root], root.Short()))
	}
	return names
}

func firstFew(names []string) string {
	const few = 4
	if len(names) > few {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:few-1], ", "), len(names)-few+1)
	}
	return strings.Join(names, ", ")
}
