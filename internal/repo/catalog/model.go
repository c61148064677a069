package catalog

import (
	"maps"
	"slices"
	"strings"
	"time"

	"mstore/internal/lib/fault"
	"mstore/merkle"
)

// A Version is one root under one model name.
type Version struct {
	Root   merkle.ID `json:"root"`
	Record string    `json:"record,omitempty"`
	Added  time.Time `json:"added"`
	Number int       `json:"number"`           // 1 for the first version that the model ever had, and so on
	Order  int       `json:"order"`            // rises along a model's versions, with gaps
	SlimOf merkle.ID `json:"slim_of,omitzero"` // the version that had all the files, if this one is slim
	Notes  *Notes    `json:"notes,omitempty"`  // stand in for the record's, if set
}

// A Model is the outcome of a log. One that was never written to is empty.
type Model struct {
	Name      string
	Versions  []Version // in the order of adding
	Tags      map[string]merkle.ID
	Protected map[string]bool // tags
	Entries   int             // the length of the log
	Changed   time.Time       // of its last entry

	Numbered int      // the highest Number so far
	Ordered  int      // the highest Order so far
	Fenced   []string // the claims of fence entries

	Removed map[merkle.ID]Removal // nil unless the catalog tracks removals

	cached   int // the entries that its local snapshot covers
	repaired int // the number of its last OpLost, if that came after any snapshot
}

// after returns the model that more entries make of m.
func (m *Model) after(entries []Entry) (*Model, error) {
	next := *m
	if len(entries) > 0 {
		next.Versions = append(make([]Version, 0, len(m.Versions)+len(entries)), m.Versions...)
		next.Tags, next.Fenced = maps.Clone(m.Tags), slices.Clip(m.Fenced)
		next.Protected, next.Removed = maps.Clone(m.Protected), maps.Clone(m.Removed)
	}
	if err := next.replay(entries); err != nil {
		return nil, err
	}
	return &next, nil
}

// replay applies entries to m itself.
func (m *Model) replay(entries []Entry) error {
	if len(entries) == 0 {
		return nil
	}
	r := m.newReplay(entries)
	for _, e := range entries {
		if err := r.apply(e); err != nil {
			return err
		}
	}
	return nil
}

func (m *Model) newReplay(entries []Entry) replay {
	r := replay{m, make(map[merkle.ID]int, len(entries))}
	for _, e := range entries {
		r.numbers[e.Root] = 0
		for _, root := range e.Roots {
			r.numbers[root] = 0
		}
		for _, root := range e.Point {
			r.numbers[root] = 0
		}
		for _, v := range e.Versions {
			r.numbers[v.Root] = 0
		}
	}
	for _, v := range m.Versions {
		if r.lacks(v.Root) {
			r.numbers[v.Root] = v.Number
		}
	}
	return r
}

// A replay applies entries to a model, without searching its versions for each.
type replay struct {
	*Model
	numbers map[merkle.ID]int // of the versions that the entries mention, or 0 while the model lacks one
}

func (m replay) lacks(root merkle.ID) bool {
	number, mentioned := m.numbers[root]
	return mentioned && number == 0
}

// retire takes versions off the list, and leaves their tags.
func (m replay) retire(roots ...merkle.ID) {
	listed := false
	for _, root := range roots {
		listed, m.numbers[root] = listed || m.numbers[root] > 0, 0
	}
	if listed {
		m.Versions = slices.DeleteFunc(m.Versions, func(v Version) bool { return m.lacks(v.Root) })
	}
}

// list puts a version that the model lacks at the end.
func (m replay) list(v Version) {
	m.Versions, m.numbers[v.Root] = append(m.Versions, v), v.Number
	m.Numbered, m.Ordered = max(m.Numbered, v.Number), max(m.Ordered, v.Order)
	delete(m.Removed, v.Root)
}

// remove takes away an entry's Tags, and its Roots with all of theirs.
func (m replay) remove(e Entry) {
	if m.Removed != nil && e.Op != OpMoveOut && len(e.Roots) > 0 {
		goes := map[merkle.ID]bool{}
		for _, root := range e.Roots {
			goes[root] = true
		}
		for _, v := range m.Versions {
			if goes[v.Root] {
				m.Removed[v.Root] = Removal{v, e.Time}
			}
		}
	}
	if len(e.Roots) > 0 {
		m.retire(e.Roots...)
		maps.DeleteFunc(m.Tags, func(_ string, root merkle.ID) bool { return m.lacks(root) })
	}
	for _, tag := range e.Tags {
		delete(m.Tags, tag)
	}
	maps.DeleteFunc(m.Protected, func(tag string, _ bool) bool { return m.Tags[tag].IsZero() })
}

func (m replay) apply(e Entry) error {
	m.Entries, m.Changed = m.Entries+1, e.Time
	switch e.Op {
	case OpAdd:
		added := Version{Root: e.Root, Record: e.Record, Added: e.Time, Number: m.Numbered + 1, Order: m.Ordered + 1}
		if !m.lacks(e.Root) {
			old := m.Version(e.Root)
			added.Number, added.SlimOf = old.Number, old.SlimOf
		}
		m.retire(e.Root)
		m.list(added)
		fallthrough
	case OpTag:
		for _, tag := range e.Tags {
			if m.numbers[e.Root] > 0 { // only a lost entry can leave it unknown
				m.Tags[tag] = e.Root
			}
		}
	case OpRemove:
		m.remove(e)
	case OpFence:
		m.Fenced = append(m.Fenced, e.Claim)
	case OpLost:
		m.repaired = m.Entries
	default:
		if !e.Op.IsEdit() {
			return fault.TooNew("the log of %s has an entry of the unknown kind %q", m.Name, e.Op)
		}
		m.remove(e)
		m.edit(e)
	}
	if _, ok := m.Tags[Latest]; !ok && len(m.Versions) > 0 {
		m.Tags[Latest] = m.Versions[len(m.Versions)-1].Root
	}
	return nil
}

func emptyModel(name string) *Model {
	return &Model{Name: name, Tags: map[string]merkle.ID{}, Protected: map[string]bool{}}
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

// ByRoot returns the versions by their roots.
func (m *Model) ByRoot() map[merkle.ID]Version {
	versions := make(map[merkle.ID]Version, len(m.Versions))
	for _, v := range m.Versions {
		versions[v.Root] = v
	}
	return versions
}

// TagsByRoot returns every version's tags, sorted.
func (m *Model) TagsByRoot() map[merkle.ID][]string {
	tags := map[merkle.ID][]string{}
	for _, tag := range slices.Sorted(maps.Keys(m.Tags)) {
		tags[m.Tags[tag]] = append(tags[m.Tags[tag]], tag)
	}
	return tags
}

// TagsOf returns one version's tags, sorted.
func (m *Model) TagsOf(root merkle.ID) (tags []string) {
	for tag, tagged := range m.Tags {
		if tagged == root {
			tags = append(tags, tag)
		}
	}
	slices.Sort(tags)
	return tags
}

// RefTo returns the most telling ref to a version: by a lasting tag, if it has one.
func (m *Model) RefTo(root merkle.ID) Ref { return RefAmong(m.Name, root, m.TagsOf(root)) }

// RefAmong is [Model.RefTo] for a version whose tags are at hand.
func RefAmong(name string, root merkle.ID, tags []string) Ref {
	if i := slices.IndexFunc(tags, func(tag string) bool { return tag != Latest }); i >= 0 {
		return Ref{Name: name, Tag: tags[i]}
	} else if len(tags) > 0 {
		return Ref{Name: name}
	}
	return Ref{Name: name, Root: root.Short()}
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

// CheckTags refuses tags that are malformed or that point to something other
// than root. With force it refuses only the protected ones among the latter.
func (m *Model) CheckTags(root merkle.ID, tags []string, force bool) error {
	for _, tag := range tags {
		if err := checkTag(tag); err != nil {
			return err
		}
		if m.Protected[tag] && m.Tags[tag] != root {
			return m.protectedError(tag)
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
