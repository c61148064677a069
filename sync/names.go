package sync

import (
	"context"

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
