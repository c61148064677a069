package repo

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"time"

	"mstore/internal/backend"
	"mstore/internal/fault"
	"mstore/internal/pack"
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

// A claim covers Packs, and every pack and record of the owner in its file name.
type claim struct {
	Time  time.Time   `json:"time"`
	Host  string      `json:"host"`
	PID   int         `json:"pid"`
	Packs []pack.Name `json:"packs,omitempty"`
}

// A deleteList names the packs that one run of gc is about to delete.
type deleteList struct {
	Packs []pack.Name `json:"packs"`
}

func (w *Writer) publishClaim(suffix string, packs []pack.Name) (string, error) {
	name := claimDir + "/" + w.owner.String() + "." + suffix
	host, _ := os.Hostname()
	return name, backend.PutSealed(w.ctx, w.repo.backend, name, claim{time.Now().UTC(), host, os.Getpid(), packs})
}

// claimOwn comes before the Writer's first pack. A transfer's claim is named
// after its root and outlives the Writer.
func (w *Writer) claimOwn() error {
	if w.transfer.IsZero() {
		return w.claim(nil)
	}
	_, err := w.publishClaim(w.transfer.String(), nil)
	return err
}

// claim covers packs until the Writer is closed.
func (w *Writer) claim(packs []pack.Name) error {
	name, err := w.publishClaim(strconv.Itoa(len(w.claims)), packs)
	w.claims = append(w.claims, name)
	return err
}

// release drops the Writer's claims. One that stays behind only delays gc.
func (w *Writer) release() {
	for _, name := range w.claims {
		_ = w.repo.backend.Delete(context.WithoutCancel(w.ctx), name)
	}
	w.claims = nil
}

// adoptTransfers makes the claims of all transfers of root the Writer's to release.
func (w *Writer) adoptTransfers(root merkle.ID) {
	infos, _ := w.repo.backend.List(w.ctx, claimDir)
	for _, info := range infos {
		if strings.HasSuffix(info.Name, "."+root.String()) {
			w.claims = append(w.claims, claimDir+"/"+info.Name)
		}
	}
}

// AvoidDoomed reads gc's delete lists, and from then on takes their packs to be gone.
func (v *View) AvoidDoomed() error {
	infos, err := v.repo.backend.List(v.ctx, deleteDir)
	if err != nil {
		return err
	}
	for _, info := range infos {
		if strings.HasPrefix(info.Name, ".") {
			continue // left by a file manager
		}
		list, err := backend.ReadSealed[deleteList](v.ctx, v.repo.backend, deleteDir+"/"+info.Name)
		if errors.Is(err, fs.ErrNotExist) {
			continue // that gc has finished, and the packs that it deleted will be found missing
		} else if err != nil {
			return err
		}
		for _, name := range list.Packs {
			v.avoid(place{pack: name}, fault.Errorf(fault.ErrCorrupt, "gc is deleting pack %s", name))
		}
	}
	return nil
}
