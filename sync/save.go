package sync

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"mstore/internal/chunk"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/parts"
	"mstore/internal/net/wire"
	"mstore/internal/repo"
	"mstore/internal/repo/backend"
	"mstore/internal/source"
	"mstore/merkle"
	"mstore/store"
)

// A bundle is what a push would send, written down: for each version a run of
// its chunks, then a run with its commit. docs/protocol.md specifies it.
const (
	bundleFormat = 1
	bundleIndex  = "bundle.json"
	defaultSplit = 4_000_000_000 // fits FAT32
	minSplit     = 1000
)

// bundle is the content of bundleIndex. It is written last, so a bundle that has one is whole.
type bundle struct {
	Format   int           `json:"mstore_bundle"`
	Versions []bundledRoot `json:"versions"`
	Since    []bundledRoot `json:"since,omitempty"`
	Parts    []parts.Part  `json:"parts"`
}

type bundledRoot struct {
	Ref  string    `json:"ref"`
	Root merkle.ID `json:"root"`
}

// SaveOptions adjust [Save].
type SaveOptions struct {
	Since    []*store.Version // what the receiver holds already
	Split    int64            // the largest size of a part; 4 GB if 0
	Progress store.Progress
}

// Save writes stored versions, with their tags, as a bundle of files in dir,
// for [Load]. It holds only what a store with opts.Since lacks, and each version
// is a delta against those before it. If Save fails, it leaves no file.
func Save(ctx context.Context, dir string, versions []*store.Version, opts SaveOptions) (total *Report, err error) {
	opts.Split = cmp.Or(opts.Split, defaultSplit)
	if opts.Split < minSplit || len(versions) == 0 {
		return nil, fault.Errorf(fault.ErrUsage, "a bundle needs a version, and parts of at least %d bytes", minSplit)
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, err
	}
	files := parts.NewWriter(dir, opts.Split, func(i int) string { return fmt.Sprintf("bundle.part-%04d", i) })
	s := &saver{bundle: bundle{Format: bundleFormat}, files: files, pool: chunk.NewPool()}
	if total, err = s.save(ctx, dir, versions, opts); err != nil {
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
}

func (s *saver) save(ctx context.Context, dir string, versions []*store.Version, opts SaveOptions) (*Report, error) {
	var all source.Union
	for _, v := range slices.Concat(opts.Since, versions) {
		all = append(all, repo.Unwrap(v).Source)
	}
	held := source.NewSubset(all)
	receiver := newFilePeer(held, nil, s.pool)
	s.local, s.out = receiver, wire.NewWriter(s.files)
	admit := func(v *store.Version, list *[]bundledRoot) error {
		*list = append(*list, bundledRoot{repo.Unwrap(v).Called, v.Root})
		receiver.roots = slices.Insert(receiver.roots, 0, v.Root)
		return held.Admit(v.Root)
	}
	for _, v := range opts.Since {
		if err := admit(v, &s.Since); err != nil {
			return nil, err
		}
	}
	total := &Report{}
	for _, v := range versions {
		t, err := sending(v, PushOptions{}, s.pool)
		if err != nil {
			return nil, err
		}
		t.from.local, t.to, t.sink = peerOfVersion(repo.Unwrap(v), all, s.pool), s.endpoint, s
		r, err := t.report(ctx, func() usage { return usage{} }, usage{}, Options{Progress: opts.Progress})
		if err != nil {
			return nil, diskError(err)
		}
		total.Add(r)
		if err := admit(v, &s.Versions); err != nil {
			return nil, err
		}
	}
	size, err := s.finish(dir)
	total.IncrementalSyncBytes = size
	total.derive()
	return total, err
}

func (s *saver) receive(ctx context.Context, _ merkle.ID, streams []chunkStream) ([]merkle.ID, error) {
	return nil, diskError(writeChunks(ctx, s.out, merge(streams)))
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

func (b *bundle) size() (size int64) {
	for _, part := range b.Parts {
		size += part.Size
	}
	return size
}

func readBundle(dir string) (*bundle, error) {
	path := filepath.Join(dir, bundleIndex)
	data, err := backend.NewFolder(dir).ReadAll(context.Background(), bundleIndex)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fault.WithHint(fmt.Errorf("%s is missing", path), "name the folder that `mstore save` wrote, with all its files")
	} else if err != nil {
		return nil, err
	}
	var b bundle
	if err := json.Unmarshal(data, &b); err != nil || b.Format == 0 || len(b.Versions) == 0 {
		return nil, fault.WithHint(fault.Errorf(fault.ErrCorrupt, "%s is damaged", path), "copy it again from where it was made")
	}
	if b.Format != bundleFormat {
		return nil, fault.TooNew("%s has format %d, and this mstore reads format %d", path, b.Format, bundleFormat)
	}
	return &b, nil
}
