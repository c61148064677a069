package catalog

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"mstore/internal/fault"
	"mstore/merkle"
)

// An Op is what a log entry does.
type Op string

// The operations.
const (
	OpAdd    Op = "add"    // make Root the newest version, with Record and Tags
	OpTag    Op = "tag"    // point Tags at Root
	OpRemove Op = "remove" // remove Tags, and the versions in Roots with all of theirs
	OpFence  Op = "fence"  // refuse all later entries of the writer Owner
	OpLost   Op = "lost"   // do nothing, in place of an entry that could not be repaired
)

// An Entry is one step in a model's log.
type Entry struct {
	Op     Op          `json:"op"`
	Root   merkle.ID   `json:"root,omitzero"`
	Roots  []merkle.ID `json:"roots,omitempty"`
	Owner  string      `json:"owner,omitempty"`
	Record string      `json:"record,omitempty"`
	Tags   []string    `json:"tags,omitempty"`
	Time   time.Time   `json:"time"` // for people; the log's order decides everything
}

// A Version is one root under one model name.
type Version struct {
	Root   merkle.ID
	Record string
	Added  time.Time
	Number int // 1 for the first version that the model ever had, and so on
}

// A Model is the outcome of a log. One that was never written to is empty.
type Model struct {
	Name     string
	Versions []Version // in the order of adding
	Tags     map[string]merkle.ID
	Entries  int       // the length of the log
	Changed  time.Time // of its last entry

	Numbered int      // the highest Number so far
	Retired  []string // records that were cited once, and no longer are
	Fenced   []string // the owners of fence entries
}

func (m *Model) clone() *Model {
	c := *m
	c.Versions, c.Tags, c.Retired, c.Fenced = slices.Clone(m.Versions), maps.Clone(m.Tags), slices.Clip(m.Retired), slices.Clip(m.Fenced)
	return &c
}

// retire takes versions off the list, and leaves their tags.
func (m *Model) retire(gone func(merkle.ID) bool) {
	m.Versions = slices.DeleteFunc(m.Versions, func(v Version) bool {
		if gone(v.Root) {
			m.Retired = append(m.Retired, v.Record)
		}
		return gone(v.Root)
	})
}

func (m *Model) apply(e Entry) error {
	m.Entries, m.Changed = m.Entries+1, e.Time
	switch e.Op {
	case OpAdd:
		added := Version{e.Root, e.Record, e.Time, m.Numbered + 1}
		if known := m.Version(e.Root); known != nil {
			added.Number = known.Number
			m.retire(func(root merkle.ID) bool { return root == e.Root })
		}
		m.Versions, m.Numbered = append(m.Versions, added), max(m.Numbered, added.Number)
		fallthrough
	case OpTag:
		for _, tag := range e.Tags {
			m.Tags[tag] = e.Root
		}
	case OpRemove:
		gone := map[merkle.ID]bool{}
		for _, root := range e.Roots {
			gone[root] = true
		}
		m.retire(func(root merkle.ID) bool { return gone[root] })
		maps.DeleteFunc(m.Tags, func(tag string, root merkle.ID) bool { return gone[root] || slices.Contains(e.Tags, tag) })
	case OpFence:
		m.Fenced = append(m.Fenced, e.Owner)
	case OpLost:
	default:
		return fault.WithHint(fmt.Errorf("the log of %s has an entry of the unknown kind %q", m.Name, e.Op), "upgrade mstore")
	}
	// Only a lost entry can leave latest on a version that the model lacks.
	if n := len(m.Versions); n > 0 && m.Tags[Latest] != m.Versions[n-1].Root && m.Version(m.Tags[Latest]) == nil {
		m.Tags[Latest] = m.Versions[n-1].Root
	}
	return nil
}

// Updated returns when the last version was added. The model must have one.
func (m *Model) Updated() time.Time { return m.Versions[len(m.Versions)-1].Added }

// Version returns the version with the given root, or nil.
func (m *Model) Version(root merkle.ID) *Version {
	if i := slices.IndexFunc(m.Versions, func(v Version) bool { return v.Root == root }); i >= 0 {
		return &m.Versions[i]
	}
	return nil
}

// TagsByRoot returns every version's tags, sorted.
func (m *Model) TagsByRoot() map[merkle.ID][]string {
	tags := map[merkle.ID][]string{}
	for _, tag := range slices.Sorted(maps.Keys(m.Tags)) {
		tags[m.Tags[tag]] = append(tags[m.Tags[tag]], tag)
	}
	return tags
}

// RefTo returns the most telling ref to a version: by a lasting tag, if it has one.
func (m *Model) RefTo(root merkle.ID) Ref {
	tags := m.TagsByRoot()[root]
	if i := slices.IndexFunc(tags, func(tag string) bool { return tag != Latest }); i >= 0 {
		return Ref{Name: m.Name, Tag: tags[i]}
	} else if len(tags) > 0 {
		return Ref{Name: m.Name}
	}
	return Ref{Name: m.Name, Root: root.Short()}
}

// Resolve returns the version that ref names.
func (m *Model) Resolve(ref Ref) (*Version, error) {
	if len(m.Versions) == 0 {
		return nil, fault.Errorf(fault.ErrNotFound, "there is no model called %s", m.Name)
	}
	var found *Version
	switch {
	case ref.Root != "":
		for i, v := range m.Versions {
			if !strings.HasPrefix(v.Root.String(), ref.Root) {
				continue
			}
			if found != nil {
				return nil, fault.Errorf(fault.ErrUsage, "%s fits both %s and %s; give more digits", ref, found.Root, v.Root)
			}
			found = &m.Versions[i]
		}
	case ref.Tag != "":
		found = m.Version(m.Tags[ref.Tag])
	default:
		found = m.Version(m.Tags[Latest])
	}
	if found == nil {
		return nil, fault.Errorf(fault.ErrNotFound, "there is no version %s", ref)
	}
	return found, nil
}

// CheckTags refuses tags that are malformed or, unless force is set, that point
// to something other than root.
func (m *Model) CheckTags(root merkle.ID, tags []string, force bool) error {
	for _, tag := range tags {
		if err := checkTag(tag); err != nil {
			return err
		}
		if old, taken := m.Tags[tag]; taken && old != root && tag != Latest && !force {
			err := fault.Errorf(fault.ErrConflict, "%s:%s already names other content (%s)", m.Name, tag, old.Short())
			return fault.WithHint(err, "choose another tag, or move this one with --force")
		}
	}
	return nil
}

// Tagged reports whether all of tags point to root.
func (m *Model) Tagged(root merkle.ID, tags []string) bool {
	return !slices.ContainsFunc(tags, func(tag string) bool { return m.Tags[tag] != root })
}
