package repo

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"mstore/internal/repo/backend"
	"mstore/internal/repo/claim"
	"mstore/internal/repo/pack"
	"mstore/internal/repo/stamp"
	"mstore/merkle"
)

// claimOwn comes before the Writer's first pack. A transfer's claim is named
// after its root and outlives the Writer.
func (w *Writer) claimOwn() error {
	if w.transfer.IsZero() {
		_, err := w.claim("", nil)
		return err
	}
	name := claim.Dir + "/" + w.owner.String() + "." + w.transfer.String()
	return backend.PutSealed(w.ctx, w.repo.backend, name, claim.Claim{Stamp: stamp.Now(), Transfer: true})
}

// claim covers packs until the Writer is closed, for an entry in the log of model.
func (w *Writer) claim(model string, packs []pack.Name) (name string, err error) {
	name = w.owner.String() + "." + strconv.Itoa(w.claimed)
	w.claims, w.claimed = append(w.claims, name), w.claimed+1
	return name, backend.PutSealed(w.ctx, w.repo.backend, claim.Dir+"/"+name, claim.Claim{Stamp: stamp.Now(), Name: model, Packs: packs})
}

// leaveClaim makes a claim outlast the Writer, until gc fences it off.
func (w *Writer) leaveClaim(name string) {
	w.claims = slices.DeleteFunc(w.claims, func(other string) bool { return other == name })
}

// release drops the Writer's claims, once the shared index tells of what they cover. One that stays behind only delays gc.
func (w *Writer) release() {
	w.share()
	for _, name := range w.claims {
		_ = w.repo.backend.Delete(context.WithoutCancel(w.ctx), claim.Dir+"/"+name)
	}
	w.claims = nil
}

// adoptTransfers makes the claims of all transfers of root the Writer's to release.
func (w *Writer) adoptTransfers(root merkle.ID) {
	names, _ := claim.List(w.ctx, w.repo.backend, claim.Dir)
	for _, name := range names {
		if strings.HasSuffix(name, "."+root.String()) {
			w.claims = append(w.claims, name)
		}
	}
}

// EndTransfer lets go, once the Writer is closed, of what was claimed under the
// key that it was made with. Commit does so by itself if that was the version's root.
func (w *Writer) EndTransfer() { w.adoptTransfers(w.transfer) }
