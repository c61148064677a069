package store

import (
	"context"
	"maps"

	"mstore/internal/lib/fault"
	"mstore/internal/repo/catalog"
)

// LabelOptions say how [Store.Label] changes a version's notes.
type LabelOptions struct {
	Set     map[string]string
	Remove  []string // keys; one that the version lacks is passed over
	Message *string  // replaces the message, if set
}

// Label changes a version's labels and message, and returns it as it then is. It keeps its
// place in the order, and no tag moves. The store must have format 2. See also [Store.Warnings].
func (s *Store) Label(ctx context.Context, ref string, opts LabelOptions) (Info, error) {
	parsed, err := catalog.ParseRef(ref)
	if err != nil {
		return Info{}, err
	}
	for _, key := range opts.Remove {
		if _, set := opts.Set[key]; set {
			return Info{}, fault.Errorf(ErrUsage, "the label %q cannot be both set and removed", key)
		}
	}
	var info Info
	err = s.editVersion(ctx, "label", parsed, func(m *catalog.Model, v catalog.Version) (*catalog.Entry, error) {
		record, err := s.repo().Catalog().Record(ctx, &v)
		if err != nil {
			return nil, err
		}
		before := record.Notes()
		opts.apply(&record.About)
		info, v.Notes = infoOf(m, &v, record, m.TagsOf(v.Root)), record.Notes()
		if err := record.Check(); err != nil || v.Notes.Equal(before) {
			return nil, err
		}
		return &catalog.Entry{Op: catalog.OpLabel, Versions: []catalog.Version{v}}, nil
	})
	if err != nil {
		return Info{}, err
	}
	return info, nil
}

func (o LabelOptions) apply(about *catalog.About) {
	if about.Labels == nil {
		about.Labels = map[string]string{}
	}
	maps.Copy(about.Labels, o.Set)
	for _, key := range o.Remove {
		delete(about.Labels, key)
	}
	if o.Message != nil {
		about.Message = *o.Message
	}
}
