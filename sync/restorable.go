package sync

import (
	"context"
	"errors"

	"mstore/internal/checkout"
	"mstore/internal/repo"
	"mstore/internal/repo/catalog"
	"mstore/merkle"
	"mstore/store"
)

// This file is the question that a pull asks before it loses a file in a folder.

// id is how a folder's record knows the remote.
func (r *Remote) id() merkle.ID { return merkle.Sum([]byte(r.name)) }

// checkFiles asks the remote which files it could bring back. model is the one that is being pulled.
func (r *Remote) checkFiles(ctx context.Context, model string, queries []checkout.Query) ([]repo.FileStatus, error) {
	req := holdsRequest{Model: model}
	for _, q := range queries {
		req.Files = append(req.Files, q.SHA256)
		req.Origins = append(req.Origins, fileOrigin{q.Model, q.Root, q.Replaceable})
	}
	reply, err := opHolds.ask(ctx, r.endpoint(), req)
	if err == nil && len(reply.Statuses) == 0 {
		return r.checkOrigins(ctx, queries)
	}
	return reply.Statuses, sameLength(len(reply.Statuses), len(queries), err)
}

// checkOrigins is for a server of the first release, which says that it holds a
// file without reading it. It can verify the version that the file came from, if that is known.
func (r *Remote) checkOrigins(ctx context.Context, queries []checkout.Query) (statuses []repo.FileStatus, err error) {
	byOrigin := map[catalog.Ref]repo.FileStatus{}
	for _, q := range queries {
		origin := catalog.Ref{Name: q.Model, Root: q.Root.String()}
		if byOrigin[origin] == "" {
			if byOrigin[origin], err = r.checkVersion(ctx, origin); err != nil {
				return nil, err
			}
		}
		status := byOrigin[origin]
		// Such a server does not show its log. A version counts as removed if this remote once had it.
		if status == repo.FileRemoved && q.Remote != r.id() {
			status = checkout.FileUnchecked
		} else if status == repo.FileRemoved && q.Replaceable {
			status = repo.FilePruned
		}
		statuses = append(statuses, status)
	}
	return statuses, nil
}

// checkVersion returns the status that all the files of a version share.
func (r *Remote) checkVersion(ctx context.Context, ref catalog.Ref) (repo.FileStatus, error) {
	if ref.Name == "" {
		return checkout.FileUnchecked, nil
	}
	verdict, err := answered(opVerify.ask(ctx, r.endpoint(), verifyRequest{Ref: ref.String()}))
	switch {
	case errors.Is(err, store.ErrNotFound):
		return repo.FileRemoved, nil
	case err != nil:
		return "", err
	case verdict.OK:
		return repo.FileSound, nil
	}
	return repo.FileDamaged, nil
}
