package bridge

import (
	"context"
	"fmt"
	"slices"

	"mstore/internal/chunk/codec"
	"mstore/internal/lib/fault"
	"mstore/internal/repo"
	"mstore/internal/repo/catalog"
	"mstore/internal/source"
	"mstore/merkle"
	"mstore/store"
	"mstore/sync"
)

// A version is open for load and read, and outlasts the request that opened it.
type version struct {
	store.Info
	*repo.Opened
	ref  string // by its root
	tree *merkle.Version
}

func (c *call) openVersion(ref string) (*version, error) {
	opened, err := c.place.version(c.ctx, ref)
	if err != nil {
		return nil, err
	}
	v := &version{Info: opened.Info, Opened: repo.Unwrap(opened)}
	v.ref = catalog.Ref{Name: v.Model, Root: v.Root.String()}.String()
	if v.tree, err = opened.Tree(); err != nil {
		return nil, err
	}
	c.place.opened.Add(v.ref, v, 1)
	return v, nil
}

// shownVersion spares fetching the tree again if ref is one that show has returned.
func (c *call) shownVersion(ref string) (*version, error) {
	if v, ok := c.place.opened.Get(ref); ok {
		return v, nil
	}
	return c.openVersion(ref)
}

// fetch gives use each chunk, checked, from many goroutines. What held has is not read again.
// fetch returns the bytes that crossed a link.
func (v *version) fetch(ctx context.Context, requests []source.Request, held source.Source, use func(merkle.ID, []byte) error) (moved int64, err error) {
	if remote, ok := v.Source.(source.Fetcher); ok {
		return remote.Fetch(ctx, requests, held, use)
	}
	chunks := make([]merkle.Chunk, len(requests))
	for i, r := range requests {
		chunks[i] = r.Chunk
	}
	view := v.View.Repo().View(ctx)
	view.ReadFirstFrom(held)
	return 0, source.Reader{Source: view}.AnyOrder(ctx, chunks, func(id merkle.ID, data []byte, err error) error {
		if err != nil {
			return fmt.Errorf("%s: %w", v.Called, err)
		}
		return use(id, data)
	})
}

type refArgs struct {
	Ref string `json:"ref"`
}

type shown struct {
	store.Info
	Ref   string                   `json:"ref"`
	Files []shownFile              `json:"files"`
	Sets  map[string][]shownTensor `json:"sets"`
}

type shownFile struct {
	Path   string    `json:"path"`
	Size   int64     `json:"size"`
	SHA256 merkle.ID `json:"sha256"`
}

type shownTensor struct {
	Name  string    `json:"name"`
	DType string    `json:"dtype"`
	Shape []uint64  `json:"shape"`
	Size  int64     `json:"size"`
	ID    merkle.ID `json:"id"`
}

func (c *call) show(args refArgs) (any, error) {
	v, err := c.openVersion(args.Ref)
	if err != nil {
		return nil, err
	}
	result := shown{Info: v.Info, Ref: v.ref, Files: []shownFile{}, Sets: map[string][]shownTensor{}}
	for _, f := range v.tree.Files {
		result.Files = append(result.Files, shownFile{f.Path, f.Size, f.SHA256})
	}
	for _, set := range v.tree.Sets {
		for _, t := range set.Tensors {
			result.Sets[set.Name] = append(result.Sets[set.Name], shownTensor{t.Name, t.DType, append([]uint64{}, t.Shape...), t.Size, t.ID})
		}
	}
	return result, nil
}

type waitArgs struct {
	Ref  string    `json:"ref"`
	Have merkle.ID `json:"have"`
}

func (c *call) wait(args waitArgs) (any, error) {
	return c.place.withRemote(func(r *sync.Remote) (any, error) { return r.Wait(c.ctx, args.Ref, args.Have) })
}

type readArgs struct {
	Ref    string `json:"ref"`
	Path   string `json:"path"`
	Extent extent `json:"extent"`
}

// read replies with a part of a file.
func (c *call) read(args readArgs) (any, error) {
	v, err := c.shownVersion(args.Ref)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(v.tree.Files, func(f merkle.File) bool { return f.Path == args.Path })
	if i < 0 {
		return nil, fault.Errorf(fault.ErrNotFound, "%s has no file %q", v.Called, args.Path)
	}
	file, offset, size := &v.tree.Files[i], args.Extent[0], args.Extent[1]
	if offset < 0 || size < 0 || size > maxPayload || size > file.Size-offset {
		return nil, fault.Errorf(fault.ErrUsage, "%d bytes at %d cannot be read of %q at once", size, offset, args.Path)
	}
	requests, starts := chunksWithin(file, offset, offset+size)
	out := make([]byte, size)
	_, err = v.fetch(c.ctx, requests, new(source.Empty), func(id merkle.ID, data []byte) error {
		for _, start := range starts[id] {
			copy(out[max(0, start-offset):], data[max(0, offset-start):])
		}
		return nil
	})
	c.out = out
	return nil, err
}

// chunksWithin returns each chunk that has bytes of a file from offset up to end, and where it starts there.
func chunksWithin(file *merkle.File, offset, end int64) (requests []source.Request, starts map[merkle.ID][]int64) {
	starts = map[merkle.ID][]int64{}
	var at int64
	for _, piece := range file.Layout {
		chunks, dtype := []merkle.Chunk{piece.Chunk}, codec.Type(0)
		if piece.Tensor != nil {
			chunks, dtype = piece.Tensor.Chunks, codec.TypeOf(piece.Tensor.DType)
		}
		for _, c := range chunks {
			start := at
			at += int64(c.Size)
			if max(start, offset) >= min(at, end) {
				continue
			}
			if starts[c.ID] == nil {
				requests = append(requests, source.Request{Chunk: c, Type: dtype})
			}
			starts[c.ID] = append(starts[c.ID], start)
		}
	}
	return requests, starts
}
