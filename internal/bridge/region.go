package bridge

import (
	"errors"
	"io"
	"slices"
	gosync "sync"

	"mstore/internal/lib/fault"
	"mstore/store"
)

// A region is memory in which tensors cross. It is shared with the parent, or else is a copy of
// the parent's, kept in step by put and get. One request uses it at a time.
type region struct {
	mu      gosync.Mutex
	data    []byte
	shared  bool
	dropped bool

	saved  *store.Version // what save has last read from it, if it is kept as a base
	loaded loaded         // what load has written to it
}

// regions are those of a session, by the numbers that the parent gave them. No region has the number 0.
type regions struct {
	mu       gosync.Mutex
	byNumber map[uint64]*region
}

// maxRegion is more than any host has, and less than makes the runtime panic.
const maxRegion = 1 << 44

type mapArgs struct {
	Region uint64 `json:"region"`
	Size   int64  `json:"size"`
}

func (c *call) mapRegion(args mapArgs) (_ any, err error) {
	r := &region{shared: c.Descriptors != nil}
	switch {
	case r.shared: // its descriptor must be taken, whatever else is wrong
		r.data, err = mapShared(c.Descriptors, args.Size)
	case args.Size <= 0 || args.Size > maxRegion:
		err = fault.Errorf(fault.ErrUsage, "a region cannot have %d bytes", args.Size)
	default:
		r.data = make([]byte, args.Size)
	}
	if err != nil {
		return nil, err
	}
	c.regions.mu.Lock()
	defer c.regions.mu.Unlock()
	if args.Region == 0 || c.regions.byNumber[args.Region] != nil {
		return nil, errors.Join(fault.Errorf(fault.ErrUsage, "the number %d is not free for a region", args.Region), r.free())
	}
	if c.regions.byNumber == nil {
		c.regions.byNumber = map[uint64]*region{}
	}
	c.regions.byNumber[args.Region] = r
	return nil, nil
}

type dropArgs struct {
	Region uint64 `json:"region"`
}

// dropRegion frees a region as soon as no request uses it.
func (c *call) dropRegion(args dropArgs) (any, error) {
	c.regions.mu.Lock()
	defer c.regions.mu.Unlock()
	if r := c.regions.byNumber[args.Region]; r != nil {
		delete(c.regions.byNumber, args.Region)
		c.running.Go(func() { _ = r.free() }) // nobody waits to hear of it
	}
	return nil, nil
}

func (r *region) free() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	data := r.data
	r.data, r.saved, r.loaded, r.dropped = nil, nil, nil, true
	if r.shared {
		return unmapShared(data)
	}
	return nil
}

// with runs use while it has a region and its base to itself. They may be the same. A base of 0 gives an empty region.
func (rs *regions) with(number, baseNumber uint64, use func(r, base *region) error) error {
	rs.mu.Lock()
	found := map[uint64]*region{baseNumber: rs.byNumber[baseNumber], number: rs.byNumber[number]}
	rs.mu.Unlock()
	if baseNumber == 0 && number != 0 {
		found[0] = new(region)
	}
	// Locks are taken in rising order, so that no two requests wait for each other.
	for _, n := range slices.Compact([]uint64{min(number, baseNumber), max(number, baseNumber)}) {
		r := found[n]
		if r != nil {
			r.mu.Lock()
			defer r.mu.Unlock()
		}
		if r == nil || r.dropped {
			return fault.Errorf(fault.ErrUsage, "there is no region %d", n)
		}
	}
	return use(found[number], found[baseNumber])
}

// An extent is an offset and a size.
type extent [2]int64

func (r *region) slice(e extent) ([]byte, error) {
	offset, size := e[0], e[1]
	if offset < 0 || size < 0 || size > int64(len(r.data))-offset {
		return nil, fault.Errorf(fault.ErrUsage, "%d bytes at %d lie outside a region of %d", size, offset, len(r.data))
	}
	return r.data[offset : offset+size], nil
}

type copyArgs struct {
	Region uint64 `json:"region"`
	Extent extent `json:"extent"`
}

// put writes the request's payload into a region.
func (c *call) put(args copyArgs) (any, error) {
	return nil, c.regions.with(args.Region, 0, func(r, _ *region) error {
		data, err := r.slice(args.Extent)
		if err == nil && len(data) != len(c.in) {
			return fault.Errorf(fault.ErrUsage, "a payload of %d bytes cannot fill %d", len(c.in), len(data))
		}
		r.saved, r.loaded = nil, nil
		copy(data, c.in)
		return err
	})
}

// get replies with a part of a region.
func (c *call) get(args copyArgs) (any, error) {
	return nil, c.regions.with(args.Region, 0, func(r, _ *region) error {
		data, err := r.slice(args.Extent)
		if len(data) > maxPayload {
			return fault.Errorf(fault.ErrUsage, "%d bytes do not fit a frame", len(data))
		}
		c.out = slices.Clone(data)
		return err
	})
}

// file returns the concatenation of some extents.
func (r *region) file(extents []extent) (*io.SectionReader, error) {
	var f joined
	var size int64
	for _, e := range extents {
		data, err := r.slice(e)
		if err != nil {
			return nil, err
		}
		if len(data) > 0 {
			size += int64(len(data))
			f.parts, f.ends = append(f.parts, data), append(f.ends, size)
		}
	}
	return io.NewSectionReader(f, 0, size), nil
}

// joined reads parts as one file, for a SectionReader that keeps it within their ends.
type joined struct {
	parts [][]byte
	ends  []int64
}

func (f joined) ReadAt(p []byte, offset int64) (n int, err error) {
	i, _ := slices.BinarySearch(f.ends, offset+1)
	for ; n < len(p); i++ {
		start := f.ends[i] - int64(len(f.parts[i]))
		n += copy(p[n:], f.parts[i][offset+int64(n)-start:])
	}
	return n, nil
}
