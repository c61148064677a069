package group

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/repo/backend"
	"mstore/internal/repo/claim"
)

// A State is a group as it was at one look.
type State struct {
	Definition
	Outcome *Outcome // nil until all parts have been in
	Missing []int    // the parts that are not in
	Parts   []*Part  // by index, with nil for those; [Read] may leave it empty while any is missing
	TwoRuns []int    // the parts that were stored with two different contents
}

// Read returns the state of a group. Until all parts are there, it reads none of them.
func Read(ctx context.Context, b backend.Backend, id string) (*State, error) {
	key := keyOf(id)
	defined, err := read[definitionFile](ctx, b, definitionPath(key))
	if err != nil {
		return nil, err
	} else if defined == nil || defined.Count < 1 || defined.Count > maxParts {
		return nil, fault.WithHint(fault.Errorf(fault.ErrNotFound, "there is no group %q", id), "check the ID; if gc has dropped the group, store its parts again")
	}
	names, _, err := listParts(ctx, b)
	if err != nil {
		return nil, err
	}
	names = slices.DeleteFunc(names, func(n PartName) bool { return n.key != key })
	listed := map[int]bool{}
	for _, n := range names {
		listed[n.index] = true
	}
	s := &State{Definition: defined.Definition}
	s.setMissing(func(i int) bool { return !listed[i] })
	var parts []*Part
	if s.Missing == nil {
		if parts, err = readParts(ctx, b, names); err != nil {
			return nil, err
		}
	}
	// The outcome is written before any part is dropped, so it is read last.
	if s.Outcome, err = read[Outcome](ctx, b, outcomePath(key)); err != nil {
		return nil, err
	}
	if s.Missing == nil {
		s.choose(parts)
	}
	return s, nil
}

func (s *State) setMissing(isMissing func(index int) bool) {
	s.Missing = nil
	for i := range s.Count {
		if isMissing(i) {
			s.Missing = append(s.Missing, i)
		}
	}
}

// choose takes the newest run of each part.
func (s *State) choose(parts []*Part) {
	s.Parts = make([]*Part, s.Count)
	for _, p := range parts {
		if p == nil || p.Definition != s.Definition || s.Outcome != nil && !s.Outcome.has(p) {
			continue
		}
		other := s.Parts[p.Index]
		if other != nil && other.Root != p.Root {
			s.TwoRuns = append(s.TwoRuns, p.Index)
		}
		if other == nil || p.Created.After(other.Created) {
			s.Parts[p.Index] = p
		}
	}
	slices.Sort(s.TwoRuns)
	s.TwoRuns = slices.Compact(s.TwoRuns)
	s.setMissing(func(i int) bool { return s.Parts[i] == nil })
}

// CheckOneRunEach refuses a group in which a part has two different contents.
func (s *State) CheckOneRunEach() error {
	if len(s.TwoRuns) == 0 {
		return nil
	}
	return s.Parts[s.TwoRuns[0]].errTwoRuns()
}

// List returns the groups that have parts, by ID.
func List(ctx context.Context, b backend.Backend) ([]*State, error) {
	names, _, err := listParts(ctx, b)
	if err != nil {
		return nil, err
	}
	parts, err := readParts(ctx, b, names)
	if err != nil {
		return nil, err
	}
	byGroup := map[Definition][]*Part{}
	for _, p := range parts {
		if p != nil {
			byGroup[p.Definition] = append(byGroup[p.Definition], p)
		}
	}
	var states []*State
	for _, d := range slices.SortedFunc(maps.Keys(byGroup), func(a, b Definition) int { return cmp.Compare(a.ID, b.ID) }) {
		s := &State{Definition: d}
		s.Outcome, err = read[Outcome](ctx, b, outcomePath(keyOf(d.ID)))
		if err != nil && !errors.Is(err, fault.ErrCorrupt) {
			return nil, err
		}
		s.choose(byGroup[d])
		states = append(states, s)
	}
	return states, nil
}

// End drops the parts of a group whose version has been committed, and the claims of
// writers that died before they published theirs. What it fails to delete only delays gc.
func (d Definition) End(ctx context.Context, b backend.Backend) {
	ctx, key := context.WithoutCancel(ctx), keyOf(d.ID)
	var files []string
	claims, _ := claim.List(ctx, b, claim.Dir)
	for _, name := range claims {
		if strings.HasSuffix(name, "."+key) {
			files = append(files, claim.Dir+"/"+name)
		}
	}
	infos, _ := b.List(ctx, PartDir)
	for _, info := range infos {
		if name, ok := parsePartName(info.Name); ok && name.key == key {
			files = append(files, name.path())
		}
	}
	_ = deleteAll(ctx, b, files)
}

func deleteAll(ctx context.Context, b backend.Backend, files []string) error {
	return work.Requests(ctx, len(files), func(i int) error { return b.Delete(ctx, files[i]) })
}
