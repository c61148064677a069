package sync

import (
	"context"
	"slices"

	"mstore/internal/chunk"
	"mstore/internal/net/wire"
	"mstore/internal/repo"
	"mstore/internal/repo/catalog"
	"mstore/internal/serve/scope"
	"mstore/internal/serve/tokens"
	"mstore/internal/source"
	"mstore/merkle"
)

// An inventory answers what one side holds.
type inventory interface {
	greet(context.Context, greetRequest) (greetReply, error)
	holds(context.Context, holdsRequest) (holdsReply, error)
}

// A fileInventory is that of plain files, or of a receiver that cannot be asked.
type fileInventory struct {
	src    source.Source
	roots  []merkle.ID // the versions in src, the likeliest base first
	format int         // the store format whose contents it takes
}

func (f *fileInventory) greet(_ context.Context, req greetRequest) (greetReply, error) {
	held, err := f.src.Holds(merkle.KindVersion, req.Root)
	reply := greetingOf(f.format)
	reply.HasRoot, reply.Roots = held, f.roots
	return reply, err
}

func (f *fileInventory) holds(_ context.Context, req holdsRequest) (holdsReply, error) {
	return answerHolds(f.src, req, slices.Repeat([]repo.FileStatus{repo.FileUnknown}, len(req.Files)))
}

// A storeInventory is that of a store.
type storeInventory struct {
	src   source.Source
	view  *repo.View
	pool  chunk.Pool
	scope *scope.Scope
}

// maxRoots bounds the versions that a receiver names as possible bases.
const maxRoots = 32

// greet refuses a taken tag before any data moves.
func (s storeInventory) greet(ctx context.Context, req greetRequest) (reply greetReply, err error) {
	r := s.view.Repo()
	if err := r.CheckIsStore(ctx); err != nil {
		return reply, err
	}
	m, err := r.Catalog().Model(ctx, req.Name)
	if err != nil {
		return reply, err
	}
	checkTags := func(force bool) error { return m.CheckTags(req.Root, req.Tags, force) }
	if err := withForce(ctx, req.Name, req.Force, checkTags); err != nil {
		return reply, err
	}
	if err := r.Catchup(ctx); err != nil {
		return reply, err
	}
	if r.Format() < repo.FormatVersion { // it may have been upgraded under a running server
		if err := r.CheckFormat(ctx); err != nil {
			return reply, err
		}
	}
	reply = greetingOf(r.Format())
	reply.HasRoot, err = s.src.Holds(merkle.KindVersion, req.Root)
	if err != nil {
		return reply, err
	}
	if held, _ := s.src.Holds(merkle.KindVersion, req.Base); !held {
		req.Base = merkle.ID{}
	}
	reply.Roots, err = s.likelyBases(ctx, m, req.Base, !reply.HasRoot)
	return reply, err
}

// likelyBases returns first, then this model's newest versions, then, if thorough, other models' latest.
func (s storeInventory) likelyBases(ctx context.Context, m *catalog.Model, first merkle.ID, thorough bool) (roots []merkle.ID, err error) {
	add := func(root merkle.ID, limit int) {
		if len(roots) < limit && !root.IsZero() && !slices.Contains(roots, root) {
			roots = append(roots, root)
		}
	}
	add(first, maxRoots)
	add(m.Tags[catalog.Latest], maxRoots)
	for _, v := range slices.Backward(m.Versions[max(0, len(m.Versions)-maxRoots):]) {
		add(v.Root, maxRoots/2)
	}
	if !thorough {
		return roots, nil
	}
	others, err := s.scope.Sample(ctx, s.view.Repo(), m.Name, maxRoots)
	for _, other := range others {
		add(other.Tags[catalog.Latest], maxRoots)
	}
	return roots, err
}

func (s storeInventory) holds(ctx context.Context, req holdsRequest) (holdsReply, error) {
	files, err := s.checkFiles(ctx, req)
	if err == nil && len(req.Chunks) > 0 {
		err = s.view.SkipUnsafePacks()
	}
	if err != nil {
		return holdsReply{}, err
	}
	return answerHolds(s.src, req, files)
}

// checkFiles answers for the files of a holds request, by reading them back.
func (s storeInventory) checkFiles(ctx context.Context, req holdsRequest) ([]repo.FileStatus, error) {
	if len(req.Origins) > 0 && len(req.Origins) != len(req.Files) {
		return nil, wire.Violation("%d origins for %d files", len(req.Origins), len(req.Files))
	}
	if len(req.Files) == 0 {
		return nil, nil
	}
	queries := make([]repo.FileQuery, len(req.Files))
	for i, sum := range req.Files {
		queries[i].SHA256 = sum
	}
	for i, o := range req.Origins {
		queries[i].Model, queries[i].Root, queries[i].Replaceable = o.Model, o.Root, o.Replaceable
	}
	check := repo.FileCheck{Files: queries, Model: req.Model, Pool: s.pool}
	if s.scope != nil {
		check.Among = func(model string) bool { return tokens.From(ctx).May(tokens.Read, model) }
	}
	return s.view.Repo().CheckFiles(ctx, check)
}

// answerHolds looks up the nodes and chunks of a request, and adds what is known of its files.
func answerHolds(src source.Source, req holdsRequest, files []repo.FileStatus) (holdsReply, error) {
	reply := holdsReply{Statuses: files}
	for i, id := range slices.Concat(req.Nodes, req.Chunks) {
		kind := merkle.KindChunk
		if i < len(req.Nodes) {
			kind = merkle.KindVersion
		}
		held, err := src.Holds(kind, id)
		if err != nil {
			return reply, err
		}
		reply.Held = append(reply.Held, held)
	}
	for _, status := range reply.Statuses {
		reply.Held = append(reply.Held, status == repo.FileSound)
	}
	return reply, nil
}

func answerNodes(p peer, _ context.Context, req idList) (blobList, error) {
	return blobsOf(req.IDs, func(id merkle.ID) ([]byte, error) {
		n, err := p.source().Node(id)
		if err != nil {
			return nil, err
		}
		return n.Encode(), nil
	})
}

// blobsOf gives up once the reply outgrows a message: a short request may repeat one ID millions of times.
func blobsOf(ids []merkle.ID, encode func(merkle.ID) ([]byte, error)) (reply blobList, err error) {
	size := 0
	for _, id := range ids {
		blob, err := encode(id)
		if err != nil {
			return reply, err
		}
		size += len(blob)
		if size > wire.MaxMessage {
			return reply, wire.Violation("it asks for more than a message holds")
		}
		reply.Blobs = append(reply.Blobs, blob)
	}
	return reply, nil
}
