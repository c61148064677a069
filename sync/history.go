package sync

import (
	"context"
	"slices"

	"mstore/internal/repo"
	"mstore/internal/repo/index"
	"mstore/internal/serve/scope"
	"mstore/internal/source"
	"mstore/merkle"
)

// A history is what a store knows about its tensors, beyond their bytes.
type history interface {
	// catchUp learns what other processes have added.
	catchUp(context.Context) error
	// firstCopy returns how the tensor's first chunk is kept. It is the zero Copy if that is not known.
	firstCopy(*merkle.Tensor) *index.Copy
	// nameOf returns a ref to a version that has a tensor of this name and starts it with this chunk, or "".
	nameOf(ctx context.Context, set, name string, first merkle.ID) string
	// nameOfHolder returns a ref to the version whose tensors have most of these chunks, or "".
	nameOfHolder(ctx context.Context, chunks map[merkle.ID]bool) string
	// choseBases reports whether each tensor is kept against its best relative, so that a search would find no better.
	choseBases() bool
}

// noHistory is that of plain files.
type noHistory struct{}

func (noHistory) catchUp(context.Context) error                            { return nil }
func (noHistory) firstCopy(*merkle.Tensor) *index.Copy                     { return &index.Copy{} }
func (noHistory) nameOf(context.Context, string, string, merkle.ID) string { return "" }
func (noHistory) nameOfHolder(context.Context, map[merkle.ID]bool) string  { return "" }
func (noHistory) choseBases() bool                                         { return false }

type storeHistory struct {
	view   *repo.View
	copies storedCopies
	scope  *scope.Scope
}

func (h storeHistory) catchUp(ctx context.Context) error { return h.view.Repo().Catchup(ctx) }

func (storeHistory) choseBases() bool { return true }

func (h storeHistory) firstCopy(t *merkle.Tensor) *index.Copy {
	c, err := h.copies.Shallowest(source.Base{Tensor: t}.Chunk(0))
	if err != nil {
		return &index.Copy{}
	}
	return c
}

func (h storeHistory) nameOf(ctx context.Context, set, name string, first merkle.ID) string {
	// It is for advice, so it looks no further than is cheap.
	const maxTried = 256
	models, _ := h.scope.Sample(ctx, h.view.Repo(), "", maxTried)
	tried := 0
	for _, m := range slices.Backward(models) {
		for _, v := range m.Versions {
			tried++
			if tried > maxTried {
				return ""
			}
			if h.startsTensorWith(v.Root, set, name, first) {
				return m.RefTo(v.Root).String()
			}
		}
	}
	return ""
}

// startsTensorWith reports whether a version's tensor of this name has the given first chunk.
func (h storeHistory) startsTensorWith(root merkle.ID, set, name string, first merkle.ID) bool {
	if held, _ := h.view.Holds(merkle.KindVersion, root); !held {
		return false
	}
	id, err := merkle.Lookup(h.view, root, set, name)
	if err != nil || id.IsZero() {
		return false
	}
	tensor, err := merkle.LoadTensor(h.view, id)
	return err == nil && source.Base{Tensor: tensor}.Chunk(0) == first
}

func (h storeHistory) nameOfHolder(ctx context.Context, chunks map[merkle.ID]bool) (best string) {
	const maxModels, maxNodes = 256, 1 << 15 // it is for advice, so it looks no further than is cheap
	models, _ := h.scope.Sample(ctx, h.view.Repo(), "", maxModels)
	nodesLeft, most := maxNodes, 0
	for _, m := range slices.Backward(models) {
		for _, v := range m.Versions {
			found := map[merkle.ID]bool{}
			h.findChunks(v.Root, chunks, found, &nodesLeft)
			if len(found) > most {
				best, most = m.RefTo(v.Root).String(), len(found)
			}
			if most == len(chunks) || nodesLeft <= 0 {
				return best
			}
		}
	}
	return best
}

// findChunks adds those of the chunks that are in the tensors under a node to found.
func (h storeHistory) findChunks(id merkle.ID, chunks, found map[merkle.ID]bool, nodesLeft *int) {
	*nodesLeft--
	if held, _ := h.view.Holds(merkle.KindVersion, id); !held {
		return
	}
	n, err := h.view.Node(id)
	for i := 0; err == nil && i < len(n.Entries) && *nodesLeft > 0; i++ {
		e := n.Entries[i]
		if chunks[e.ID] {
			found[e.ID] = true
		} else if e.Kind != merkle.KindChunk && e.Kind != merkle.KindFiles {
			h.findChunks(e.ID, chunks, found, nodesLeft)
		}
	}
}
