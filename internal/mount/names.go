package mount

import (
	"errors"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/repo/catalog"
)

// This file has the folders above the versions. The folder of a name has the models that begin
// with it and a slash, and its own versions as TAG, :TAG and @ROOT. A model hides a TAG.

// Every path leads through a log, and reading one from a bucket takes several requests.
const (
	logLife = time.Second
	maxLogs = 256
)

type recentLog struct {
	model *catalog.Model
	read  time.Time
}

// model returns a log, which is empty for a name that no model has or can have.
func (t *tree) model(name string) (*catalog.Model, error) {
	if t.logs != nil {
		if log, ok := t.logs.Get(name); ok && time.Since(log.read) < logLife {
			return log.model, nil
		}
	}
	if _, err := t.repo.Exists(t.ctx); err != nil { // a store may be created while it is mounted
		return nil, err
	}
	m, err := t.repo.Catalog().Model(t.ctx, name)
	if errors.Is(err, fault.ErrUsage) {
		return &catalog.Model{}, nil
	} else if err == nil && t.logs != nil {
		t.logs.Add(name, recentLog{m, time.Now()}, 1)
	}
	return m, err
}

// isModel counts one whose log is damaged, so that it fails alone and only when it is entered.
func (t *tree) isModel(name string) (bool, error) {
	m, err := t.model(name)
	if errors.Is(err, fault.ErrCorrupt) || errors.Is(err, fault.ErrTooNew) {
		return true, nil
	}
	return err == nil && len(m.Versions) > 0, err
}

// modelsBelow returns the next part of each model's name that begins with dir and a slash, or with dir empty the first of all.
func (t *tree) modelsBelow(dir string) ([]string, error) {
	if strings.Contains(dir, "/") || dir != "" && catalog.CheckName(dir) != nil {
		return nil, nil
	}
	names, err := t.repo.Catalog().Names(t.ctx)
	if err != nil {
		return nil, err
	}
	prefix := strings.TrimPrefix(dir+"/", "/")
	logs := map[string][]string{}
	for _, name := range names {
		if rest, ok := strings.CutPrefix(name, prefix); ok {
			part, _, _ := strings.Cut(rest, "/")
			logs[part] = append(logs[part], name)
		}
	}
	parts := slices.Sorted(maps.Keys(logs))
	err = work.Requests(t.ctx, len(parts), func(i int) error {
		for _, name := range logs[parts[i]] {
			if ok, err := t.isModel(name); ok || err != nil {
				return err
			}
		}
		parts[i] = "" // all its versions have been removed
		return nil
	})
	return slices.DeleteFunc(parts, func(part string) bool { return part == "" }), err
}

func (t *tree) lookupName(dir entry, name string) (entry, error) {
	folder := entry{at: path.Join(dir.at, name), mode: folderMode}
	if ok, err := t.isModel(folder.at); ok || err != nil {
		return folder, err
	}
	if dir.at == "" {
		below, err := t.modelsBelow(name)
		if err == nil && len(below) == 0 {
			err = fault.ErrNotFound
		}
		return folder, err
	}
	m, err := t.model(dir.at)
	if err != nil {
		return entry{}, err
	}
	text := dir.at + name
	if !strings.HasPrefix(name, ":") && !strings.HasPrefix(name, "@") {
		text = dir.at + ":" + name
	}
	ref, err := catalog.ParseRef(text)
	if err != nil {
		return entry{}, fault.ErrNotFound
	}
	v, err := m.Resolve(ref)
	if err != nil {
		return entry{}, fault.ErrNotFound
	}
	return versionFolder(m.Name, name, *v), nil
}

func (t *tree) listNames(dir entry) (entries []entry, _ error) {
	below, err := t.modelsBelow(dir.at)
	if err != nil {
		return nil, err
	}
	for _, part := range below {
		entries = append(entries, entry{at: path.Join(dir.at, part), mode: folderMode})
	}
	m, err := t.model(dir.at)
	if err != nil {
		return nil, err
	}
	tags := m.TagsByRoot()
	for _, v := range m.Versions {
		for _, tag := range tags[v.Root] {
			if _, hidden := slices.BinarySearch(below, tag); hidden {
				tag = ":" + tag
			}
			entries = append(entries, versionFolder(m.Name, tag, v))
		}
		if len(tags[v.Root]) == 0 {
			entries = append(entries, versionFolder(m.Name, "@"+v.Root.Short(), v))
		}
	}
	return entries, nil
}
