package store

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"mstore/internal/lib/work"
	"mstore/internal/repo"
	"mstore/internal/repo/catalog"
	"mstore/merkle"
)

// A Model is a name with at least one version.
type Model struct {
	Name         string    `json:"name"`
	Versions     int       `json:"version_count"`
	Latest       merkle.ID `json:"latest"`
	LogicalBytes int64     `json:"logical_bytes"` // of the latest
	Updated      time.Time `json:"updated"`
}

// Models lists the store's models by name.
func (s *Store) Models(ctx context.Context) ([]Model, error) {
	if err := s.repo().CheckIsStore(ctx); err != nil {
		return nil, err
	}
	logs, err := s.repo().Catalog().Models(ctx)
	if err != nil {
		return nil, err
	}
	models := make([]Model, len(logs))
	err = work.Requests(ctx, len(logs), func(i int) error {
		read := func(m *catalog.Model) error {
			record, err := s.repo().Catalog().Record(ctx, m.Version(m.Tags[catalog.Latest]))
			if err == nil {
				models[i] = Model{m.Name, len(m.Versions), record.Root, record.Size, m.Updated()}
			}
			return err
		}
		err := read(logs[i])
		if errors.Is(err, ErrCorrupt) {
			_, err = s.repo().WithModel(ctx, logs[i].Name, read)
			if errors.Is(err, ErrNotFound) {
				return nil // removed meanwhile
			}
		}
		return err
	})
	return slices.DeleteFunc(models, func(m Model) bool { return m.Name == "" }), err
}

// Versions lists a model's versions, the most recently added first.
func (s *Store) Versions(ctx context.Context, name string) (infos []Info, err error) {
	_, err = s.repo().WithModel(ctx, name, func(m *catalog.Model) error {
		tags := m.TagsByRoot()
		infos = make([]Info, len(m.Versions))
		return work.Requests(ctx, len(infos), func(i int) error {
			v := &m.Versions[len(infos)-1-i]
			record, err := s.repo().Catalog().Record(ctx, v)
			if err == nil {
				infos[i] = infoOf(m, v, record, tags[record.Root])
			}
			return err
		})
	})
	return infos, err
}

// Warnings returns what a user should know about the store after writing to it, such as that
// it is not safe for two writers at once. Calls whose results have Notes include them there.
func (s *Store) Warnings() []string { return s.repo().Warnings() }

// warningNotes is Warnings for a result that a server may pass on to clients, who are not told where its store is.
func (s *Store) warningNotes() (notes []string) {
	for _, warning := range s.Warnings() {
		notes = append(notes, strings.ReplaceAll(warning, s.repo().Location(), "the store"))
	}
	return notes
}

// TagOptions adjust [Store.Tag].
type TagOptions struct {
	Force bool // move a tag other than latest even if it names other content
}

// Tag gives the version that ref names the name NAME:TAG, or makes it NAME's
// latest, and returns its root. NAME may be another model's. See also [Store.Warnings].
func (s *Store) Tag(ctx context.Context, ref, newRef string, opts TagOptions) (merkle.ID, error) {
	target, err := catalog.ParseTarget(newRef)
	if err != nil {
		return merkle.ID{}, err
	}
	found, err := s.resolve(ctx, ref)
	if err != nil {
		return merkle.ID{}, err
	}
	w, err := s.repo().NewWriter(ctx)
	if err != nil {
		return merkle.ID{}, err
	}
	defer w.Close()
	tree, nodes, err := merkle.Check(s.repo().View(ctx), found.Root)
	if err != nil {
		return merkle.ID{}, err
	}
	tags := target.Tags()
	return found.Root, w.Commit(tree, nodes, nil, repo.Naming{Name: target.Name, Tags: tags[len(tags)-1:], Force: opts.Force, About: found.About})
}
