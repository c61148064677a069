package sync

import (
	"context"
	"errors"

	"mstore/internal/chunk"
	"mstore/internal/repo"
	"mstore/internal/serve/scope"
	"mstore/internal/source"
	"mstore/merkle"
)

// A peer is one side of a transfer: a [filePeer] or a [storePeer]. It keeps nothing from
// one request to the next, so any process over the same store can answer any request.
type peer interface {
	inventory
	baseAdviser
	sender
	source() source.Source
}

// A filePeer answers from plain files, or in place of a receiver that cannot be asked.
type filePeer struct {
	*fileInventory
	baseFinder
	*encoder
}

// newFilePeer returns the peer that has src, whose versions are roots.
func newFilePeer(src source.Source, roots []merkle.ID, pool chunk.Pool) *filePeer {
	return &filePeer{
		fileInventory: &fileInventory{src: src, roots: roots, format: chunk.Format},
		baseFinder:    baseFinder{src: src, copies: noCopies{}, history: noHistory{}},
		encoder:       newEncoder(src, noCopies{}, pool),
	}
}

func (p *filePeer) source() source.Source { return p.fileInventory.src }

// A storePeer answers from a store, so it also has names, takes versions, and can be looked after.
type storePeer struct {
	storeInventory
	baseFinder
	sender
	names
	receiver
	caretaker
}

// storeAccess says how a storePeer reaches its store.
type storeAccess struct {
	pool chunk.Pool
	// served means that a Server chose the store, not the client, who is not told where it is.
	served bool
	// scope is what a Server's client may see, or nil for everything.
	scope *scope.Scope
	// coder shares work among a Server's requests.
	coder *sharedCoder
	// clientChunks, with a bucket, are those that the client has itself and need not read from there.
	clientChunks source.Source
}

func newStorePeer(ctx context.Context, r *repo.Repo, access storeAccess) *storePeer {
	view := r.View(ctx)
	view.ReadFirstFrom(access.clientChunks)
	return viewPeer(view, access.scope.Source(view), access)
}

// viewPeer returns the peer of view's store. src has all that view has within access.scope, and may have more.
func viewPeer(view *repo.View, src source.Source, access storeAccess) *storePeer {
	var copies storedCopies = view
	if access.scope != nil {
		copies = visibleCopies{access.scope, view}
	}
	r, encoder := view.Repo(), newEncoder(src, copies, access.pool)
	encoder.coder = access.coder
	hide := concealer{location: r.Location(), active: access.served}
	p := &storePeer{
		storeInventory: storeInventory{src: src, view: view, pool: access.pool, scope: access.scope},
		baseFinder:     baseFinder{src: src, copies: copies, history: storeHistory{view, copies, access.scope}},
		sender:         encoder,
		names:          names{repo: r, served: access.served},
		receiver:       receiver{repo: r, bases: src, access: access, hide: hide},
		caretaker:      caretaker{store: storeOf(r), hide: hide},
	}
	if access.clientChunks != nil {
		p.sender = bucketSender{encoder, view, access.clientChunks}
	}
	return p
}

func (p *storePeer) source() source.Source { return p.storeInventory.src }

// peerOfVersion returns the peer that sends an opened version. src has it, and may have more.
func peerOfVersion(opened *repo.Opened, src source.Source, pool chunk.Pool) peer {
	if opened.View == nil {
		return newFilePeer(src, nil, pool)
	}
	return viewPeer(opened.View, src, storeAccess{pool: pool})
}

var errNoStore = errors.New("only a store answers this request")

// ofStore lets a request that only a store answers be put to any peer.
func ofStore[Request, Reply any](answer func(*storePeer, context.Context, Request) (Reply, error)) answerFunc[Request, Reply] {
	return func(p peer, ctx context.Context, req Request) (reply Reply, err error) {
		s, ok := p.(*storePeer)
		if !ok {
			return reply, errNoStore
		}
		return answer(s, ctx, req)
	}
}
