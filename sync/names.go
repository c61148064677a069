package sync

import (
	"context"
	"errors"
	"time"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/repo"
	"mstore/internal/repo/catalog"
	"mstore/store"
)

// names answers what a store's versions are called.
type names struct {
	repo   *repo.Repo
	served bool // a Server's store counts as created
}

func storeOf(r *repo.Repo) *store.Store { return repo.As[store.Store](r) }

func (n names) resolve(ctx context.Context, req resolveRequest) (offer, error) {
	ref, err := catalog.ParseRef(req.Ref)
	if err != nil {
		return offer{}, err
	}
	found, err := n.repo.Resolve(ctx, ref)
	if err != nil {
		return offer{}, err
	}
	return offer{
		Root: found.Root, Name: ref.Name, Tags: found.Tags(), Size: found.Size, About: found.About,
		Protected: found.Model.ProtectedTagsOf(found.Root), SlimOf: found.Model.Version(found.Root).SlimOf,
	}, nil
}

// wait answers once ref names something other than what the client has, or after
// a while. The offer is empty if it does not.
func (n names) wait(ctx context.Context, req waitRequest) (offer, error) {
	ref, err := catalog.ParseTarget(req.Ref)
	if err != nil {
		return offer{}, err
	}
	// Only the log is shared by all the processes that may add a version, so it is polled.
	interval := 50 * time.Millisecond
	if n.repo.Distant() {
		interval = 500 * time.Millisecond
	}
	for end := time.Now().Add(25 * time.Second); ; {
		m, err := n.repo.Model(ctx, ref.Name)
		var v *catalog.Version
		if err == nil {
			v, err = m.Resolve(ref)
		}
		switch {
		case err == nil && v.Root != req.Have:
			return n.resolve(ctx, resolveRequest{req.Ref})
		case err != nil && !errors.Is(err, fault.ErrNotFound):
			return offer{}, err
		case !req.Patient || time.Now().After(end):
			return offer{}, nil
		}
		if _, err := work.Receive(ctx, time.After(interval)); err != nil {
			return offer{}, err
		}
	}
}

func (n names) models(ctx context.Context, _ none) ([]store.Model, error) {
	if !n.served {
		if err := storeOf(n.repo).CheckExists(ctx); err != nil {
			return nil, err
		}
	}
	models, err := storeOf(n.repo).Models(ctx)
	return keepReadable(ctx, models, func(m store.Model) string { return m.Name }), err
}

func (n names) versions(ctx context.Context, req listRequest) ([]store.Info, error) {
	return storeOf(n.repo).Versions(ctx, req.Name)
}
