package sync

import (
	"context"
	"io/fs"
	"os"
	"slices"

	"mstore/internal/checkout"
	"mstore/internal/chunk"
	"mstore/internal/lib/work"
	"mstore/internal/repo"
	"mstore/internal/scan"
	"mstore/internal/source"
	"mstore/merkle"
	"mstore/store"
)

// FolderOptions adjust [Remote.PullInto].
type FolderOptions struct {
	Options
	Filter store.Filter
	Seeds  []string // files or folders to reuse, and to take deltas against
	Atomic bool     // make the path a symbolic link, switched once to a complete sibling folder
}

// PullInto fetches a version straight into a folder, with no store on this side.
// It reuses what the folder and the seeds hold. No file appears before all are
// complete and checked, and a second PullInto resumes.
func (r *Remote) PullInto(ctx context.Context, ref, dir string, opts FolderOptions) (*Report, error) {
	since := r.usage()
	o, err := r.resolve(ctx, ref)
	if err != nil {
		return nil, err
	}
	return r.pullInto(ctx, o, dir, since, opts, 0)
}

func (r *Remote) pullInto(ctx context.Context, o offer, dir string, since usage, opts FolderOptions, keep int) (*Report, error) {
	s := &folderSink{pool: r.pool, dir: dir, dry: opts.DryRun, write: checkout.WriteOptions{
		Filter: scan.Filter(opts.Filter), Force: opts.Force, Atomic: opts.Atomic, Keep: keep, Progress: opts.Progress,
		Resumable: true, Executables: o.About.Executables, Model: o.Name, Remote: r.id(),
	}}
	s.write.CheckFiles = func(queries []checkout.Query) ([]repo.FileStatus, error) {
		if r.bucket != nil && len(queries) > 0 {
			s.notes = []string{"downloaded the files that this replaced, to check that the bucket can bring them back; --force skips that"}
		}
		return r.checkFiles(ctx, o.Name, queries)
	}
	defer s.close()
	if err := s.hash(ctx, opts.Seeds); err != nil {
		return nil, err
	}
	s.transfer = &transfer{from: r.endpoint(), to: endpoint{local: newFilePeer(s.src, s.roots, s.pool)}, sink: s, offer: o}
	return s.transfer.report(ctx, r.usage, since, opts.Options)
}

// A folderSink writes chunks straight into the files that they are part of.
type folderSink struct {
	src      source.Source // what the folder and the seeds hold
	roots    []merkle.ID
	pool     chunk.Pool
	transfer *transfer
	dir      string
	dry      bool
	write    checkout.WriteOptions
	target   *checkout.Target
	notes    []string // beside the target's
}

// hashSeeds returns what the paths hold, and the versions that they are, the first path's first.
// Files that an older scheme cuts otherwise count as two versions, since the sender may have either.
func hashSeeds(ctx context.Context, paths []string, progress work.Progress) (*scan.Hashed, []*merkle.Version, error) {
	hashed := scan.NewHashed()
	var versions []*merkle.Version
	for _, path := range paths {
		listing, err := scan.List(ctx, path, scan.ListOptions{Lenient: true})
		if err != nil {
			return nil, nil, err
		}
		for scheme := merkle.NewestScheme; scheme >= merkle.Scheme; {
			v, err := hashed.Add(ctx, listing.InScheme(scheme), progress)
			if err != nil {
				return nil, nil, err
			}
			versions, scheme = append(versions, v), v.Scheme-1
		}
	}
	return hashed, versions, nil
}

// hash finds what the folder and the seeds hold.
func (s *folderSink) hash(ctx context.Context, seeds []string) error {
	info, err := os.Stat(s.dir)
	exists := err == nil && info.IsDir()
	var before map[string]fs.FileInfo
	if exists {
		seeds, before = append([]string{s.dir}, seeds...), statFiles(s.dir)
	}
	hashed, versions, err := hashSeeds(ctx, seeds, s.write.Progress)
	if err != nil {
		return err
	}
	s.src, s.write.ChunksOf = hashed, chunkLister(versions)
	for _, v := range versions {
		if len(v.Files) > 0 {
			s.roots = append(s.roots, v.Root)
		}
	}
	if exists {
		s.write.Known = map[string]checkout.Hashed{}
		for _, f := range versions[0].Files {
			s.write.Known[f.Path] = checkout.Hashed{Before: before[f.Path], SHA256: f.SHA256}
		}
	}
	return nil
}

// chunkLister returns what finds the chunks of a file in the versions, as the first of them cuts it.
func chunkLister(versions []*merkle.Version) func(sum merkle.ID) []merkle.Chunk {
	files := map[merkle.ID]merkle.File{}
	for _, v := range slices.Backward(versions) {
		for _, f := range v.Files {
			files[f.SHA256] = f
		}
	}
	return func(sum merkle.ID) (chunks []merkle.Chunk) {
		f := files[sum]
		for _, c := range f.Chunks() {
			chunks = append(chunks, c)
		}
		return chunks
	}
}

// statFiles describes the files under dir, by path. It leaves out those that it cannot reach.
func statFiles(dir string) map[string]fs.FileInfo {
	infos := map[string]fs.FileInfo{}
	_ = fs.WalkDir(os.DirFS(dir), ".", func(name string, d fs.DirEntry, err error) error {
		if err == nil && !d.IsDir() {
			infos[name], _ = d.Info()
		}
		return nil
	})
	return infos
}

func (s *folderSink) prepare(ctx context.Context, tree *merkle.Version) (func(merkle.ID) bool, error) {
	files, err := s.write.Apply(tree.Files)
	if err != nil {
		return nil, err
	}
	selected := &merkle.Version{Files: files}
	s.transfer.offer.Size = selected.Size()
	if s.dry {
		needed := map[merkle.ID]bool{}
		for _, f := range files {
			for _, c := range f.Chunks() {
				needed[c.ID] = true
			}
		}
		return func(id merkle.ID) bool { return needed[id] }, nil
	}
	if s.target == nil {
		if s.target, err = checkout.OpenTarget(ctx, s.dir, tree, s.write); err != nil {
			return nil, err
		}
	}
	return s.target.Wants, nil
}

func (s *folderSink) receive(ctx context.Context, _ merkle.ID, streams []chunkStream) ([]merkle.ID, error) {
	bases := source.NewBases(s.src)
	rejected, err := keepEach(ctx, s.pool, merge(streams), func(scratch *chunk.Scratch, c *dataFrame) error {
		plain, err := bases.Decode(scratch, &c.Encoded)
		if err != nil {
			return err
		}
		return s.target.Put(c.ID, plain.Data)
	})
	return rejected.IDs, err
}

// commit copies in the chunks that were here all along.
func (s *folderSink) commit(context.Context, commitRequest) (commitReply, error) {
	rest := s.target.Wanted()
	for _, c := range rest {
		if held, err := s.src.Holds(merkle.KindChunk, c.ID); !held {
			return commitReply{Incomplete: true}, err
		}
	}
	if err := s.target.Fill(s.src, rest); err != nil {
		return commitReply{}, err
	}
	if _, err := s.target.Finish(); err != nil {
		return commitReply{}, err
	}
	return commitReply{Warnings: slices.Concat(s.notes, s.target.Notes())}, nil
}

func (s *folderSink) close() {
	if s.target != nil {
		s.target.Close()
	}
}
