package sync

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/parts"
	"mstore/internal/net/wire"
	"mstore/internal/repo"
	"mstore/internal/repo/backend"
	"mstore/internal/source"
	"mstore/merkle"
	"mstore/store"
)

// SaveOptions adjust [Save].
type SaveOptions struct {
	Since    []*store.Version // what the receiver holds already
	Split    int64            // the largest size of a part; 4 GB if 0
	Progress store.Progress
	// Format is the newest format that the bundle may take: 1 for the first release, or 0 for no limit.
	// A bundle takes a later format than 1 only if it holds something that needs it.
	Format int
}

// Save writes stored versions, with their tags, as a bundle of files in dir,
// for [Load]. It holds only what a store with opts.Since lacks, and each version
// is a delta against those before it. If Save fails, it leaves no file.
func Save(ctx context.Context, dir string, versions []*store.Version, opts SaveOptions) (total *Report, err error) {
	opts.Split = cmp.Or(opts.Split, defaultSplit)
	if opts.Split < minSplit || len(versions) == 0 {
		return nil, fault.Errorf(fault.ErrUsage, "a bundle needs a version, and parts of at least %d bytes", minSplit)
	}
	opts.Format = cmp.Or(opts.Format, chunk.Format)
	if opts.Format < firstFormat || opts.Format > chunk.Format {
		return nil, fault.Errorf(fault.ErrUsage, "a bundle has a format from %d to %d, not %d", firstFormat, chunk.Format, opts.Format)
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, err
	}
	files := parts.NewWriter(dir, opts.Split, func(i int) string { return fmt.Sprintf("bundle.part-%04d", i) })
	s := &saver{bundle: bundle{Format: firstFormat}, files: files, pool: chunk.NewPool()}
	total, err = s.save(ctx, dir, versions, opts)
	if err != nil {
		files.Discard()
	}
	if errors.Is(err, fs.ErrExist) {
		return nil, fault.WithHint(fault.Errorf(fault.ErrConflict, "%s holds a bundle already", dir), "save into another folder")
	}
	return total, err
}

// A saver is the sink of a bundle's transfers.
type saver struct {
	endpoint
	bundle
	files *parts.Writer
	pool  chunk.Pool
	out   *wire.Writer
	limit int // on the bundle's format
}

func (s *saver) save(ctx context.Context, dir string, versions []*store.Version, opts SaveOptions) (*Report, error) {
	since, all, err := openAll(versions, opts)
	if err != nil {
		return nil, err
	}
	held := source.NewSubset(all)
	receiver := newFilePeer(held, nil, s.pool)
	receiver.format = opts.Format
	s.local, s.out, s.limit = receiver, wire.NewWriter(s.files), opts.Format
	admit := func(v openVersion, list *[]bundledRoot) error {
		*list = append(*list, bundledRoot{v.Called, v.root})
		receiver.roots = slices.Insert(receiver.roots, 0, v.root)
		return held.Admit(v.root)
	}
	for _, v := range since {
		if err := admit(v, &s.Since); err != nil {
			return nil, err
		}
	}
	total := &Report{}
	for _, v := range versions {
		o, err := offerOf(v, PushOptions{})
		if err != nil {
			return nil, err
		}
		if err := s.useScheme(open(v)); err != nil {
			return nil, err
		}
		t := &transfer{from: endpoint{local: peerOfVersion(repo.Unwrap(v), all, s.pool)}, to: s.endpoint, sink: s, offer: o}
		r, err := t.report(ctx, func() usage { return usage{} }, usage{}, Options{Progress: opts.Progress})
		if err != nil {
			return nil, diskError(err)
		}
		total.Add(r)
		if err := admit(open(v), &s.Versions); err != nil {
			return nil, err
		}
	}
	size, err := s.finish(dir)
	total.IncrementalSyncBytes = size
	total.derive()
	return total, err
}

// openAll returns opts.Since as the receiver has hashed them, and a source with those and the versions.
func openAll(versions []*store.Version, opts SaveOptions) (since []openVersion, all source.Union, err error) {
	for _, given := range opts.Since {
		v, err := open(given).upToScheme(greetingOf(opts.Format).scheme())
		if err != nil {
			return nil, nil, err
		}
		since, all = append(since, v), append(all, v.Source)
	}
	for _, v := range versions {
		all = append(all, repo.Unwrap(v).Source)
	}
	return since, all, nil
}

// useScheme raises the bundle's format until that allows the version's scheme.
func (s *saver) useScheme(v openVersion) error {
	for v.Scheme > greetingOf(s.Format).scheme() {
		if s.Format == s.limit {
			err := fault.Errorf(fault.ErrTooNew, "%s uses scheme %d, which a bundle of format %d cannot hold", v.Called, v.Scheme, s.limit)
			return fault.WithHint(err, "leave out --format and upgrade mstore where the bundle is loaded, or carry the version's files")
		}
		s.Format++
	}
	return nil
}

// receive writes the chunks, and raises the bundle's format until that allows their methods.
func (s *saver) receive(ctx context.Context, _ merkle.ID, streams []chunkStream) ([]merkle.ID, error) {
	for _, stream := range streams {
		err := stream(ctx, func(c *dataFrame) error {
			for s.Format < s.limit && !chunk.MethodsOf(s.Format).Allow(codec.MethodOf(c.Payload)) {
				s.Format++
			}
			return c.write(s.out)
		})
		if err != nil {
			return nil, diskError(err)
		}
	}
	return nil, nil
}

func (s *saver) commit(_ context.Context, req commitRequest) (commitReply, error) {
	return commitReply{}, diskError(cmp.Or(s.out.End(), wire.Send(s.out, req), s.out.End()))
}

// diskError keeps a file's failure from passing for a link's, which would be tried again.
func diskError(err error) error {
	if pathErr := (*fs.PathError)(nil); errors.Is(err, wire.ErrBroken) && errors.As(err, &pathErr) {
		return pathErr
	}
	return err
}

// finish writes the index, and returns the size of the whole bundle.
func (s *saver) finish(dir string) (size int64, err error) {
	if err := s.files.Close(); err != nil {
		return 0, err
	}
	s.Parts = s.files.Parts
	data, err := json.MarshalIndent(s.bundle, "", "  ")
	if err != nil {
		return 0, err
	}
	index := parts.NewWriter(dir, 1<<62, func(int) string { return bundleIndex })
	_, err = index.Write(append(data, '\n'))
	if err = cmp.Or(err, index.Close(), backend.SyncDir(dir)); err != nil {
		index.Discard()
		return 0, err
	}
	return s.size() + index.Parts[0].Size, nil
}
