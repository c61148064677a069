package repo

import (
	"context"
	"errors"
	"math"
	"slices"

	"mstore/internal/chunk"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/repo/catalog"
	"mstore/internal/source"
	"mstore/merkle"
)

// A FileStatus says whether a store can bring a file back. The sync protocol carries these words.
type FileStatus string

// The statuses.
const (
	FileSound   FileStatus = "sound"   // a listed version has it, and it has just been read back
	FilePruned  FileStatus = "pruned"  // it is Replaceable, and its version was removed on purpose
	FileDamaged FileStatus = "damaged" // listed versions claim it, but none yields its bytes
	FileRemoved FileStatus = "removed" // only a removed version had it
	FileUnknown FileStatus = "unknown" // no version is known to have it
)

// A FileQuery asks about a file that is about to be lost.
type FileQuery struct {
	SHA256 merkle.ID
	// Model and Root name the version that the file is thought to come from, if any.
	Model string
	Root  merkle.ID
	// Replaceable means that the file needs no stored copy if that version was removed on purpose.
	Replaceable bool
}

// A FileCheck is the question that CheckFiles answers.
type FileCheck struct {
	Files    []FileQuery
	Model    string // if set, its versions are searched before other models'
	Pool     chunk.Pool
	Progress work.Progress
	// Among, if set, says which models count. The answers then do not depend on any other.
	Among func(model string) bool
}

func (c *FileCheck) counts(model string) bool { return c.Among == nil || c.Among(model) }

// CheckFiles returns the status of each file. A file is sound only if a version
// that is listed has it, and its chunks have been read and give its SHA-256.
func (r *Repo) CheckFiles(ctx context.Context, check FileCheck) ([]FileStatus, error) {
	s := &fileSearch{
		FileCheck: check, ctx: ctx, repo: r, view: r.View(ctx),
		wanted: map[merkle.ID]bool{}, status: map[merkle.ID]FileStatus{}, removed: map[string]map[merkle.ID]bool{},
		claims: map[merkle.ID][]fileClaim{}, tried: map[merkle.ID]bool{},
	}
	origins, err := s.findOrigins()
	if err != nil {
		return nil, err
	}
	for _, origin := range origins {
		if err := s.searchVersion(origin.model, origin.root); err != nil {
			return nil, err
		}
	}
	if err := s.searchStore(); err != nil {
		return nil, err
	}
	statuses := make([]FileStatus, len(check.Files))
	for i, q := range check.Files {
		statuses[i] = s.statusOf(q)
	}
	return statuses, nil
}

type fileSearch struct {
	FileCheck
	ctx  context.Context
	repo *Repo
	view *View

	wanted  map[merkle.ID]bool            // the SHA-256s that no version has yielded yet
	status  map[merkle.ID]FileStatus      // by SHA-256
	removed map[string]map[merkle.ID]bool // for the queries' models, the roots that were removed on purpose
	claims  map[merkle.ID][]fileClaim     // the wanted files beneath each node that has been seen
	tried   map[merkle.ID]bool            // the nodes of the files that have been read back
}

// A fileClaim is a tree's word that one of its files has a SHA-256.
type fileClaim struct {
	path         string
	node, sha256 merkle.ID
}

type modelRoot struct {
	model string
	root  merkle.ID
}

func (s *fileSearch) statusOf(q FileQuery) FileStatus {
	removed := s.removed[q.Model][q.Root]
	switch status := s.status[q.SHA256]; {
	case removed && q.Replaceable:
		return FilePruned
	case status != "":
		return status
	case removed:
		return FileRemoved
	}
	return FileUnknown
}

// findOrigins returns the listed versions that the queries name, and sets which files are wanted.
func (s *fileSearch) findOrigins() (origins []modelRoot, err error) {
	listed := map[modelRoot]bool{}
	for _, q := range s.Files {
		origin := modelRoot{q.Model, q.Root}
		if _, seen := listed[origin]; !seen && q.Model != "" && s.counts(q.Model) {
			listed[origin], err = s.lookUp(origin)
			if err != nil {
				return nil, err
			}
			if listed[origin] {
				origins = append(origins, origin)
			}
		}
		if listed[origin] {
			s.status[q.SHA256] = FileDamaged // until it has been read back
		}
		if s.statusOf(q) != FilePruned {
			s.wanted[q.SHA256] = true
		}
	}
	return origins, nil
}

// lookUp reports whether a version is listed. If not, it reads the model's log
// for removals: a version may also have been lost, or never have been in this store.
func (s *fileSearch) lookUp(v modelRoot) (listed bool, err error) {
	m, err := s.repo.Catalog().Model(s.ctx, v.model)
	if err != nil {
		return false, ignoreDamage(err)
	}
	if m.Version(v.root) != nil {
		return true, nil
	}
	if s.removed[v.model] != nil || m.Entries == 0 {
		return false, nil
	}
	audit, err := s.repo.Catalog().Audit(s.ctx, v.model)
	if err != nil {
		return false, err
	}
	removed := map[merkle.ID]bool{}
	for _, e := range audit.Log {
		for _, root := range e.Roots {
			removed[root] = e.Op != catalog.OpMoveOut
		}
		for _, listed := range e.Versions {
			delete(removed, listed.Root)
		}
		if e.Op == catalog.OpAdd {
			delete(removed, e.Root)
		}
	}
	s.removed[v.model] = removed
	return false, nil
}

// searchStore tries every listed version for the wanted files that the index knows of.
func (s *fileSearch) searchStore() error {
	if len(s.wanted) == 0 {
		return nil
	}
	if err := s.repo.Catchup(s.ctx); err != nil {
		return err
	}
	for sum := range s.wanted {
		_, indexed, err := s.view.FileWith(sum)
		switch {
		case ignoreDamage(err) != nil:
			return err
		case !indexed:
			delete(s.wanted, sum)
		case s.status[sum] == "" && s.Among == nil:
			s.status[sum] = FileRemoved // unless a listed version turns out to have it
		}
	}
	if len(s.wanted) > 0 && s.Model != "" && s.counts(s.Model) {
		m, err := s.repo.Catalog().Model(s.ctx, s.Model)
		if err == nil {
			err = s.searchModels(m)
		}
		if ignoreDamage(err) != nil {
			return err
		}
	}
	if len(s.wanted) == 0 {
		return nil
	}
	models, err := s.repo.Catalog().Sample(s.ctx, "", math.MaxInt32)
	if err != nil {
		return err
	}
	return s.searchModels(slices.DeleteFunc(models, func(m *catalog.Model) bool { return !s.counts(m.Name) })...)
}

func (s *fileSearch) searchModels(models ...*catalog.Model) error {
	for _, m := range models {
		for _, v := range slices.Backward(m.Versions) {
			if len(s.wanted) == 0 {
				return nil
			}
			claims, err := s.claimsUnder(merkle.Entry{Kind: merkle.KindVersion, ID: v.Root})
			if err == nil && slices.ContainsFunc(claims, s.worthReading) {
				err = s.searchVersion(m.Name, v.Root)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *fileSearch) worthReading(c fileClaim) bool { return s.wanted[c.sha256] && !s.tried[c.node] }

// claimsUnder returns the wanted files beneath an entry. It reads no node twice, and none below a file's own.
func (s *fileSearch) claimsUnder(e merkle.Entry) ([]fileClaim, error) {
	if err := context.Cause(s.ctx); err != nil {
		return nil, err
	}
	claims, seen := s.claims[e.ID]
	if seen && (e.Kind != merkle.KindFile || claims == nil) { // a wanted file's path may differ this time
		return claims, nil
	}
	// Holds comes first, because Node answers a missing node by rebuilding the index.
	if held, err := s.view.Holds(e.Kind, e.ID); !held {
		return nil, err
	}
	n, err := s.view.Node(e.ID)
	if err != nil {
		return nil, ignoreDamage(err)
	}
	claims = nil
	if e.Kind == merkle.KindFile {
		if len(n.Head) == len(merkle.ID{}) && s.wanted[merkle.ID(n.Head)] {
			claims = []fileClaim{{e.Key, e.ID, merkle.ID(n.Head)}}
		}
		s.claims[e.ID] = claims
		return claims, nil
	}
	for _, child := range n.Entries {
		if child.Kind != merkle.KindFiles && child.Kind != merkle.KindFile {
			continue
		}
		below, err := s.claimsUnder(child)
		if err != nil {
			return nil, err
		}
		claims = append(claims, below...)
	}
	s.claims[e.ID] = claims
	return claims, nil
}

// searchVersion opens a version as a checkout would, and reads back the wanted files that it has.
func (s *fileSearch) searchVersion(model string, root merkle.ID) error {
	if len(s.wanted) == 0 {
		return nil
	}
	var tree *merkle.Version
	_, err := s.repo.Resolve(s.ctx, catalog.Ref{Name: model, Root: root.String()})
	if errors.Is(err, fault.ErrNotFound) {
		return nil // it was removed a moment ago
	} else if err == nil {
		tree, err = merkle.Load(s.view, root)
	}
	if ignoreDamage(err) != nil {
		return err
	}
	claims, err := s.claimsUnder(merkle.Entry{Kind: merkle.KindVersion, ID: root})
	if err != nil {
		return err
	}
	paths := map[string]bool{}
	for _, c := range claims {
		if !s.worthReading(c) {
			continue
		}
		s.status[c.sha256] = FileDamaged // until it has been read back
		if tree != nil {
			paths[c.path], s.tried[c.node] = true, true
		}
	}
	if len(paths) == 0 {
		return nil
	}
	return s.readBack(slices.DeleteFunc(tree.Files, func(f merkle.File) bool { return !paths[f.Path] }))
}

func (s *fileSearch) readBack(files []merkle.File) error {
	meter := s.Progress.Start("reading back", (&merkle.Version{Files: files}).Size())
	sound := make([]bool, len(files))
	// A file is decoded on every core but hashed on one, which keeps up with about four.
	atOnce := max(1, work.Workers()/4)
	err := work.EachOn(s.ctx, atOnce, len(files), func(_ *struct{}, i int) (err error) {
		// The file's SHA-256 covers every chunk, so theirs matter only for getting past a bad copy.
		sound[i], err = s.yields(&files[i], source.Reader{Source: s.view, Pool: s.Pool, Unchecked: true}, meter)
		if err == nil && !sound[i] {
			sound[i], err = s.yields(&files[i], source.Reader{Source: s.view, Pool: s.Pool}, meter)
		}
		return err
	})
	for i, f := range files {
		if sound[i] {
			s.status[f.SHA256] = FileSound
			delete(s.wanted, f.SHA256)
		}
	}
	return err
}

// yields reports whether the file's chunks have the SHA-256 that its tree claims.
func (s *fileSearch) yields(f *merkle.File, reader source.Reader, meter *work.Meter) (bool, error) {
	file, err := reader.Open(f)
	if err != nil {
		return false, ignoreDamage(err)
	}
	hash := merkle.NewHash()
	for data, err := range reader.InOrder(s.ctx, file.Chunks()) {
		if err != nil {
			return false, ignoreDamage(err)
		}
		meter.Add(int64(len(data)))
		hash.Write(data)
	}
	return merkle.ID(hash.Sum(nil)) == f.SHA256, nil
}

// ignoreDamage is for a search, where a damaged part only means that the file is not there.
func ignoreDamage(err error) error {
	if errors.Is(err, fault.ErrCorrupt) || errors.Is(err, merkle.ErrInvalid) {
		return nil
	}
	return err
}
