package repo

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"

	"mstore/internal/repo/claim"
	"mstore/internal/repo/index"
	"mstore/internal/repo/pack"
	"mstore/internal/repo/segment"
)

// This file fills the index from the shared one, which a bucket of format 2 has. Whatever it gets
// wrong is put right as for any index that is behind: a reader that misses something lists all
// packs, and a commit probes those that it needs.

const (
	// The tables of fewer packs are quicker read than the segments are fetched.
	worthSegments = 32
	// A sample shows the segments to be out of date if more than one pack in this many is news.
	staleOneIn = 50
)

// sharedIndex is what a Repo knows of the segments.
type sharedIndex struct {
	segments *segment.Cache

	mu       sync.Mutex
	gone     map[string]bool  // the packs that segments tell of, and a listing has shown to be deleted, by path
	unshared map[string]int64 // the sizes of some that no segment has, and that no writer is about to add, by path
}

// takeFindings returns what the next segment should put right.
func (s *sharedIndex) takeFindings() (gone map[string]bool, unshared map[string]int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	unshared, s.unshared = s.unshared, nil
	return s.gone, unshared
}

// A survey is one look at which packs there are.
type survey struct {
	set     *segment.Set
	known   map[pack.Name]index.PackInfo // to the index
	shared  map[pack.Name]int64          // by the segments' word
	writers map[string]bool              // the owners that have claims
}

// catchUpShared is [Repo.Catchup] for a store with a shared index.
func (r *Repo) catchUpShared(ctx context.Context, shared *sharedIndex) error {
	r.refreshes.Add(1)
	return r.withIndex(ctx, func(x *index.Index) error {
		r.mu.Lock()
		defer r.mu.Unlock()
		s, err := r.startSurvey(ctx, shared, x)
		if err != nil {
			return err
		}
		packs, complete, err := r.likelyPacks(ctx, s)
		if err != nil {
			return err
		}
		shared.note(s, packs, complete)
		return r.fillWith(ctx, x, s.known, packs, s.set)
	})
}

// startSurvey reads in the reverse of the order in which a writer publishes its packs and its segment, and drops its claim.
func (r *Repo) startSurvey(ctx context.Context, shared *sharedIndex, x *index.Index) (*survey, error) {
	known, err := x.Packs()
	if err != nil {
		return nil, err
	}
	s := &survey{known: known, shared: map[pack.Name]int64{}, writers: map[string]bool{}}
	claims, err := claim.List(ctx, r.backend, claim.Dir)
	if err != nil {
		return nil, err
	}
	for _, file := range claims {
		s.writers[claim.OwnerOf(file)] = true
	}
	s.set, err = shared.segments.Load(ctx)
	if err != nil {
		return nil, err
	}
	for file, size := range s.set.In(pack.Dir) {
		if name, ok := pack.ParseName(file); ok {
			s.shared[name] = size
		}
	}
	return s, nil
}

// likelyPacks returns the sizes of the packs, and whether it has listed them all. In a large store it takes the
// segments' word, and lists only the packs of owners that they may be wrong about, and a sample of the rest.
func (r *Repo) likelyPacks(ctx context.Context, s *survey) (_ map[pack.Name]int64, complete bool, _ error) {
	owners := maps.Clone(s.writers)
	for name := range s.known {
		if _, ok := s.shared[name]; !ok {
			owners[name.Owner().String()] = true
		}
	}
	pages := (len(s.shared)-1)/r.backend.PageSize() + 1
	if len(owners)+1 < pages && len(s.set.Notices)+len(s.set.Damaged) == 0 {
		packs, fits, err := r.listSome(ctx, s, owners, samplePrefix(pages))
		if fits || err != nil {
			return packs, false, err
		}
	}
	packs, err := r.ListPacks(ctx)
	return packs, true, err
}

// samplePrefix returns a random start of names, which about one page of a listing has or less.
func samplePrefix(pages int) (prefix string) {
	for share := 1; share < pages; share *= 16 {
		prefix += string("0123456789abcdef"[rand.IntN(16)])
	}
	return prefix
}

// listSome corrects the segments' word for some owners and a sample. It reports whether the sample fitted it.
func (r *Repo) listSome(ctx context.Context, s *survey, owners map[string]bool, sample string) (_ map[pack.Name]int64, fits bool, _ error) {
	listed, err := r.listPacksFrom(ctx, append(slices.Collect(maps.Keys(owners)), sample))
	if err != nil {
		return nil, false, err
	}
	packs, sampled, news := maps.Clone(listed), 0, 0
	for name, size := range s.shared {
		text := name.String()
		switch inSample := strings.HasPrefix(text, sample); {
		case owners[text[:2*len(pack.Owner{})]]:
		case !inSample:
			packs[name] = size
		case listed[name] != size:
			news++
		default:
			sampled++
		}
	}
	for name := range listed {
		if _, ok := s.shared[name]; !ok && !owners[name.Owner().String()] {
			news++
		}
	}
	return packs, news*staleOneIn <= sampled, nil
}

// note keeps what a survey has shown of the segments, and takes the packs that earlier ones found gone out of packs.
func (s *sharedIndex) note(found *survey, packs map[pack.Name]int64, complete bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	gone := map[string]bool{}
	for name := range found.shared {
		if _, ok := packs[name]; !ok || !complete && len(s.gone) > 0 && s.gone[name.Path()] {
			gone[name.Path()] = true
			delete(packs, name)
		}
	}
	s.gone, s.unshared = gone, map[string]int64{}
	for name, size := range packs {
		if _, ok := found.shared[name]; !ok && !found.writers[name.Owner().String()] && len(s.unshared) < maxAdopted {
			s.unshared[name.Path()] = size
		}
	}
}

// noteGone is told of packs that a listing has shown to be deleted, so that no segment brings them back into the index.
func (s *sharedIndex) noteGone(names []pack.Name) {
	if len(names) == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	gone := map[string]bool{} // a writer may be reading the old one
	maps.Copy(gone, s.gone)
	for _, name := range names {
		gone[name.Path()] = true
	}
	s.gone = gone
}
