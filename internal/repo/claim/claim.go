// Package claim has the files that keep writers out of gc's way, without locks or clocks.
//
// A writer publishes a claim, then reads the delete lists. gc publishes a delete list,
// then reads the claims. At least one of them sees the other: gc then spares the pack,
// or the writer does without it.
package claim

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"regexp"
	"strings"
	"sync"
	"time"

	"mstore/internal/lib/work"
	"mstore/internal/repo/backend"
	"mstore/internal/repo/pack"
	"mstore/internal/repo/stamp"
)

// The backend folders of claims and of delete lists.
const (
	Dir       = "claims"
	DeleteDir = "deletes"
)

// Life is how long unfinished work is kept for someone to take it up again.
const Life = 7 * 24 * time.Hour

// ReadLife is how long a reader's claim lasts unless it is renewed.
const ReadLife = 24 * time.Hour

// A Claim covers Packs, and every pack and record of the owner in its file name.
type Claim struct {
	stamp.Stamp
	Transfer bool        `json:"transfer,omitempty"` // it outlives its process
	Name     string      `json:"name,omitempty"`     // the log that may get an entry on the strength of it
	Packs    []pack.Name `json:"packs,omitempty"`
}

// ForReading reports whether the claim is for a mount's open files. Nothing is written on the strength of it.
func (c *Claim) ForReading() bool { return !c.Transfer && c.Name == "" && len(c.Packs) > 0 }

// Abandoned reports whether the claim's owner seems to be gone for good.
func (c *Claim) Abandoned() bool {
	return c.OlderThan(Life) || c.ForReading() && c.OlderThan(ReadLife) || !c.Transfer && c.Ended()
}

// OwnerOf returns the writer that a claim's file name begins with.
func OwnerOf(file string) string {
	owner, _, _ := strings.Cut(file, ".")
	return owner
}

// A DeleteList names the packs that one run of gc is about to delete. Only that
// run may take it back, for it could be merely paused. Anyone may finish the job.
type DeleteList struct {
	Packs []pack.Name `json:"packs"`
}

// NewDeleteListName returns a fresh file name for a delete list.
func NewDeleteListName() string { return rand.Text() }

var (
	claimName      = regexp.MustCompile(`^[0-9a-f]{16}\.([0-9]+|[0-9a-f]{64})$`)
	deleteListName = regexp.MustCompile(`^[A-Z2-7]{26,}$`)
)

// List returns the files in Dir or DeleteDir. It leaves out what other programs have put there,
// and gives each name the case that it was written in, which some disks change.
func List(ctx context.Context, b backend.Backend, dir string) (files []string, err error) {
	pattern, toCase := claimName, strings.ToLower
	if dir == DeleteDir {
		pattern, toCase = deleteListName, strings.ToUpper
	}
	infos, err := b.List(ctx, dir)
	for _, info := range infos {
		if name := toCase(info.Name); !info.Dir && pattern.MatchString(name) {
			files = append(files, name)
		}
	}
	return files, err
}

// ReadClaims returns the claims by file name.
func ReadClaims(ctx context.Context, b backend.Backend) (map[string]Claim, error) {
	return readFolder[Claim](ctx, b, Dir)
}

// ReadDeleteLists returns the delete lists by file name.
func ReadDeleteLists(ctx context.Context, b backend.Backend) (map[string]DeleteList, error) {
	return readFolder[DeleteList](ctx, b, DeleteDir)
}

// readFolder leaves out the files that go away meanwhile.
func readFolder[T Claim | DeleteList](ctx context.Context, b backend.Backend, dir string) (map[string]T, error) {
	names, err := List(ctx, b, dir)
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	files := map[string]T{}
	return files, work.Requests(ctx, len(names), func(i int) error {
		v, err := backend.ReadSealed[T](ctx, b, dir+"/"+names[i])
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		mu.Lock()
		defer mu.Unlock()
		files[names[i]] = v
		return err
	})
}
