package repo

import (
	"context"
	"errors"
	"io/fs"
	"strconv"
	"strings"
	"sync"
	"time"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/repo/backend"
	"mstore/internal/repo/pack"
	"mstore/internal/repo/stamp"
	"mstore/merkle"
)

// Writers and gc keep out of each other's way without locks or clocks. A writer
// publishes a claim, then reads the delete lists. gc publishes a delete list,
// then reads the claims. At least one of them sees the other: gc then spares
// the pack, or the writer does without it.
const (
	claimDir  = "claims"
	deleteDir = "deletes"
)

// claimLife is how long unfinished work is kept for someone to take it up again.
const claimLife = 7 * 24 * time.Hour

// A claim covers Packs, and every pack and record of the owner in its file name.
type claim struct {
	stamp.Stamp
	Transfer bool        `json:"transfer,omitempty"` // it outlives its process
	Name     string      `json:"name,omitempty"`     // the log that may get an entry on the strength of it
	Packs    []pack.Name `json:"packs,omitempty"`
}

func (c *claim) abandoned() bool { return c.OlderThan(claimLife) || !c.Transfer && c.Ended() }

// A deleteList names the packs that one run of gc is about to delete. Only that
// run may take it back, for it could be merely paused. Anyone may finish the job.
type deleteList struct {
	Packs []pack.Name `json:"packs"`
}

// readFolder returns the sealed files in dir by name, less those that go away meanwhile.
func readFolder[T any](ctx context.Context, b backend.Backend, dir string) (map[string]T, error) {
	names, err := listFiles(ctx, b, dir)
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

// listFiles leaves out what file managers and NFS put in a folder.
func listFiles(ctx context.Context, b backend.Backend, dir string) (names []string, err error) {
	infos, err := b.List(ctx, dir)
	for _, info := range infos {
		if !strings.HasPrefix(info.Name, ".") {
			names = append(names, info.Name)
		}
	}
	return names, err
}

// claimOwn comes before the Writer's first pack. A transfer's claim is named
// after its root and outlives the Writer.
func (w *Writer) claimOwn() error {
	if w.transfer.IsZero() {
		_, err := w.claim("", nil)
		return err
	}
	name := claimDir + "/" + w.owner.String() + "." + w.transfer.String()
	return backend.PutSealed(w.ctx, w.repo.backend, name, claim{Stamp: stamp.Now(), Transfer: true})
}

// claim covers packs until the Writer is closed, for an entry in the log of model.
func (w *Writer) claim(model string, packs []pack.Name) (name string, err error) {
	name = w.owner.String() + "." + strconv.Itoa(w.claimed)
	w.claims, w.claimed = append(w.claims, name), w.claimed+1
	return name, backend.PutSealed(w.ctx, w.repo.backend, claimDir+"/"+name, claim{Stamp: stamp.Now(), Name: model, Packs: packs})
}

// release drops the Writer's claims. One that stays behind only delays gc.
func (w *Writer) release() {
	for _, name := range w.claims {
		_ = w.repo.backend.Delete(context.WithoutCancel(w.ctx), claimDir+"/"+name)
	}
	w.claims = nil
}

// adoptTransfers makes the claims of all transfers of root the Writer's to release.
func (w *Writer) adoptTransfers(root merkle.ID) {
	names, _ := listFiles(w.ctx, w.repo.backend, claimDir)
	for _, name := range names {
		if strings.HasSuffix(name, "."+root.String()) {
			w.claims = append(w.claims, name)
		}
	}
}

// AvoidDoomed takes what gc is deleting, and what is marked as damaged, to be gone from now on.
func (v *View) AvoidDoomed() error {
	// If a list has gone, its gc has finished, and the packs that it deleted will be found missing.
	lists, err := readFolder[deleteList](v.ctx, v.repo.backend, deleteDir)
	if err != nil {
		return err
	}
	for _, list := range lists {
		for _, name := range list.Packs {
			v.shun(place{pack: name}, fault.Errorf(fault.ErrCorrupt, "gc is deleting pack %s", name))
		}
	}
	marks, err := v.repo.marks(v.ctx)
	for p := range marks {
		v.shun(p, fault.Errorf(fault.ErrCorrupt, "pack %s is known to be damaged", p.pack))
	}
	return err
}
