package sync

import (
	"context"
	"errors"
	"slices"

	"mstore/internal/repo/catalog"
	"mstore/merkle"
	"mstore/store"
)

// This file finds what a user should hear about the receiver. Each question costs a
// round trip, so it is asked only if the greeting leaves it open. No answer is no news.

// remoteLacksStore reports whether the transfer would create the remote's store.
func (t *transfer) remoteLacksStore(ctx context.Context, greeting greetReply) bool {
	if t.to.remote == nil || greeting.HasRoot || len(greeting.Roots) > 0 {
		return false
	}
	_, err := opModels.ask(ctx, t.to, none{})
	return errors.Is(err, store.ErrNotFound)
}

// latestNotes tells of a commit that will move the receiver's latest to an older version.
func (t *transfer) latestNotes(ctx context.Context, greeting greetReply) []string {
	if !t.mayMoveLatestBack(ctx, greeting) {
		return nil
	}
	name := t.offer.Name
	latest, err := opResolve.ask(ctx, t.to, resolveRequest{name})
	if err != nil || latest.Root == t.offer.Root {
		return nil
	}
	created := t.offer.About.Created
	if greeting.HasRoot { // plain files count as made today, however long the receiver has had them
		known, err := opResolve.ask(ctx, t.to, resolveRequest{name + "@" + t.offer.Root.String()})
		if err == nil {
			created = known.About.Created
		}
	}
	if !created.Before(latest.About.Created) {
		return nil
	}
	return []string{"in the receiving store, " + catalog.MovedBackNote(name, latest.Root, latest.Tags)}
}

func (t *transfer) mayMoveLatestBack(ctx context.Context, greeting greetReply) bool {
	if !slices.Contains(t.offer.Tags, catalog.Latest) || len(greeting.Roots) == 0 || greeting.Cached {
		return false
	}
	if t.to.local != nil {
		_, isStore := t.to.local.(*storePeer)
		return isStore // a folder and a bundle have no latest
	}
	sender, fromStore := t.from.local.(*storePeer)
	first := greeting.Roots[0] // the receiver's latest, if it has the model and no base was named
	switch {
	case first == t.offer.Root:
		return false
	case greeting.HasRoot:
		return true
	case !fromStore:
		return false // plain files that the receiver lacks are new
	case first == t.hint:
		return true
	}
	return !sender.knowsAsNoNewer(ctx, first, t.offer)
}

// knowsAsNoNewer reports whether the store has root, and not as a later version of the offered model.
func (p *storePeer) knowsAsNoNewer(ctx context.Context, root merkle.ID, o offer) bool {
	if held, _ := p.source().Holds(merkle.KindVersion, root); !held {
		return false
	}
	m, err := p.names.repo.Catalog().Model(ctx, o.Name)
	if err != nil {
		return false
	}
	theirs, offered := m.Version(root), m.Version(o.Root)
	return theirs == nil || offered != nil && theirs.Number < offered.Number
}
