// Package hubcache lists the models in the folder where Hugging Face's clients keep their downloads.
//
// Each repository has a folder such as models--ORG--NAME. In it, snapshots/COMMIT has the files of
// one revision, as links into blobs or as copies, and each file under refs holds a commit.
package hubcache

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/text"
	"mstore/internal/net/hub"
)

// A Model is a cached repository.
type Model struct {
	Repo      string
	Snapshots []Snapshot // the oldest first, and that of the default branch last
	Bases     []string   // the repositories that its files say it was made from

	quantised bool
}

// A Snapshot is those files of a commit that have been downloaded.
type Snapshot struct {
	Dir, Commit string
	Refs        []string // the branches and tags that name it

	changed time.Time
}

// IsDefault reports whether the repository's name alone stands for the snapshot.
func (s Snapshot) IsDefault() bool { return slices.Contains(s.Refs, hub.DefaultRevision) }

// Read returns the cache's models, with bases before what was made from them, and notes on what it passed over.
func Read(dir string) (models []Model, notes []string, err error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, nil, notACache(fmt.Errorf("cannot read the cache: %w", err))
	}
	repositories := 0
	for _, e := range entries {
		kind, name, _ := strings.Cut(e.Name(), "--")
		if name == "" || !slices.Contains([]string{"models", "datasets", "spaces", "kernels"}, kind) {
			continue
		}
		repositories++
		m := Model{Repo: strings.ReplaceAll(name, "--", "/")}
		if kind != "models" {
			notes = append(notes, fmt.Sprintf("skipped %s/%s: it is not a model; `mstore add` takes its snapshot's folder", kind, m.Repo))
			continue
		}
		more, err := m.read(filepath.Join(dir, e.Name()))
		if err != nil {
			return nil, nil, err
		}
		models, notes = append(models, m), append(notes, more...)
	}
	if repositories == 0 {
		return nil, nil, notACache(fmt.Errorf("%s has no folder such as models--ORG--NAME", dir))
	}
	return basesFirst(models), notes, nil
}

func notACache(err error) error {
	return fault.WithHint(err, "name the cache's folder, which is usually ~/.cache/huggingface/hub; `mstore add` takes any other folder")
}

func (m *Model) read(dir string) (notes []string, err error) {
	refs, errRefs := readRefs(filepath.Join(dir, "refs"))
	snapshots, errSnapshots := readDirIfAny(filepath.Join(dir, "snapshots"))
	blobs, errBlobs := readDirIfAny(filepath.Join(dir, "blobs"))
	if err := cmp.Or(errRefs, errSnapshots, errBlobs); err != nil {
		return nil, fault.WithHint(fmt.Errorf("cannot read the cache: %w", err), "make it readable, or move that model's folder away")
	}
	for _, e := range snapshots {
		s := Snapshot{Dir: filepath.Join(dir, "snapshots", e.Name()), Commit: e.Name(), Refs: refs[e.Name()]}
		info, err := os.Stat(s.Dir)
		if err != nil || !info.IsDir() || !hub.IsCommit(s.Commit) {
			continue
		}
		s.changed, m.Snapshots = info.ModTime(), append(m.Snapshots, s)
		m.readLineage(s.Dir)
	}
	slices.SortStableFunc(m.Snapshots, func(a, b Snapshot) int {
		return cmp.Or(trueLast(a.IsDefault(), b.IsDefault()), a.changed.Compare(b.changed))
	})
	unfinished := slices.DeleteFunc(blobs, func(e fs.DirEntry) bool { return !strings.HasSuffix(e.Name(), ".incomplete") })
	if len(unfinished) > 0 {
		const note = "%s has %s, which no version takes; finish with `hf download %[1]s`, and import again"
		return []string{fmt.Sprintf(note, m.Repo, text.Count(len(unfinished), "unfinished download"))}, nil
	}
	if len(m.Snapshots) == 0 {
		return []string{fmt.Sprintf("skipped %s: none of its files has been downloaded", m.Repo)}, nil
	}
	return nil, nil
}

func trueLast(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}

func readDirIfAny(dir string) ([]fs.DirEntry, error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return entries, err
}

// readRefs returns the names for each commit. A name may have slashes, as refs/pr/7 does.
func readRefs(dir string) (map[string][]string, error) {
	const longest = 64
	refs := map[string][]string{}
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, e fs.DirEntry, err error) error {
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil || e.IsDir() {
			return err
		}
		data, err := readStart(filepath.Join(dir, name), longest)
		commit := strings.TrimSpace(string(data))
		refs[commit] = append(refs[commit], name)
		return err
	})
	return refs, err
}

// readStart returns up to limit bytes of a regular file, and nothing of any other.
func readStart(path string, limit int64) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return nil, err
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, limit))
}
