package catalog

import (
	"cmp"
	"maps"
	"slices"

	"mstore/internal/lib/fault"
	"mstore/merkle"
)

// edit applies what an edit has beyond a removal.
func (m replay) edit(e Entry) {
	roots := make([]merkle.ID, len(e.Versions))
	for i, v := range e.Versions {
		roots[i] = v.Root
	}
	m.retire(roots...)
	for _, v := range e.Versions {
		if m.lacks(v.Root) {
			v.Number = max(v.Number, 1)
			m.list(v)
		}
	}
	if len(e.Versions) > 0 {
		slices.SortStableFunc(m.Versions, func(a, b Version) int { return cmp.Compare(a.Order, b.Order) })
	}
	if e.Numbered > 0 {
		m.Numbered = e.Numbered
	}
	for tag, root := range e.Point {
		if !m.lacks(root) { // only a lost entry can leave it unknown
			m.Tags[tag] = root
		}
	}
	for _, tag := range e.Unprotect {
		delete(m.Protected, tag)
	}
	for _, tag := range e.Protect {
		if _, named := m.Tags[tag]; named && tag != Latest {
			m.Protected[tag] = true
		}
	}
}

// EditTo returns the edit that makes m the same as want, which may be another model's or another store's.
// It is nil if they are the same. A version keeps the record that it has in m, and is given none if m lacks it.
func (m *Model) EditTo(want *Model, op Op) *Entry {
	e := &Entry{Op: op}
	have, wanted := m.ByRoot(), want.ByRoot()
	for _, v := range m.Versions {
		if _, ok := wanted[v.Root]; !ok {
			e.Roots = append(e.Roots, v.Root)
		}
	}
	for _, v := range want.Versions {
		v.Record = have[v.Root].Record
		if !v.equal(have[v.Root]) {
			e.Versions = append(e.Versions, v)
		}
	}
	for _, tag := range slices.Sorted(maps.Keys(m.Tags)) {
		if _, ok := want.Tags[tag]; !ok {
			e.Tags = append(e.Tags, tag)
		}
	}
	for tag, root := range want.Tags {
		if m.Tags[tag] != root {
			e.SetTag(tag, root)
		}
	}
	for _, tag := range slices.Sorted(maps.Keys(m.Protected)) {
		if !want.Protected[tag] || m.Tags[tag] != want.Tags[tag] {
			e.Unprotect = append(e.Unprotect, tag)
		}
	}
	for _, tag := range slices.Sorted(maps.Keys(want.Protected)) {
		if !m.Protected[tag] || m.Tags[tag] != want.Tags[tag] {
			e.Protect = append(e.Protect, tag)
		}
	}
	if e.OrNil() != nil || m.Numbered != want.Numbered {
		e.Numbered = want.Numbered
	}
	return e.OrNil()
}

func (v Version) equal(other Version) bool {
	return v.Root == other.Root && v.Record == other.Record && v.Added.Equal(other.Added) &&
		v.Number == other.Number && v.Order == other.Order && v.SlimOf == other.SlimOf && v.Notes.Equal(other.Notes)
}

// ProtectedTagsOf returns the protected tags of one version, sorted.
func (m *Model) ProtectedTagsOf(root merkle.ID) (tags []string) {
	for tag := range m.Protected {
		if m.Tags[tag] == root {
			tags = append(tags, tag)
		}
	}
	slices.Sort(tags)
	return tags
}

// CheckProtected refuses an entry that would remove or move a protected tag, or remove
// its version, unless the entry itself lifts the protection.
func (m *Model) CheckProtected(e *Entry) error {
	for _, tag := range slices.Sorted(maps.Keys(m.Protected)) {
		root := m.Tags[tag]
		target, pointed := e.Point[tag]
		listed := slices.Contains(e.Tags, tag) && e.Root != root // only an add and a tag have a Root
		taken := listed || pointed && target != root || slices.Contains(e.Roots, root)
		if taken && !slices.Contains(e.Unprotect, tag) {
			return m.protectedError(tag)
		}
	}
	return nil
}

func (m *Model) protectedError(tag string) error {
	ref := Ref{Name: m.Name, Tag: tag}
	return fault.WithHint(fault.Errorf(fault.ErrConflict, "%s is protected", ref), "`mstore unprotect "+ref.String()+"` lifts that")
}
