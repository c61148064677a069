package bridge

import (
	"fmt"
	"io"
	"slices"

	"mstore/internal/net/address"
	"mstore/internal/repo"
	"mstore/internal/repo/catalog"
	"mstore/merkle"
	"mstore/store"
	"mstore/sync"
)

// naming is what save and add say about the new version.
type naming struct {
	Ref     string            `json:"ref"`
	Base    string            `json:"base"`
	Message string            `json:"message"`
	Labels  map[string]string `json:"labels"`
	Force   bool              `json:"force"`
	Part    part              `json:"part"`
}

// part is a [store.Part] in JSON.
type part struct {
	Group string `json:"group"`
	Index int    `json:"index"`
	Count int    `json:"count"`
}

func (n naming) partial() bool { return n.Part != part{} }

// saved is the result of both. It has StoredBytes if the version was added, and SentBytes if it was pushed.
// It has no Root while other parts are missing.
type saved struct {
	Root           merkle.ID `json:"root,omitzero"`
	LogicalBytes   int64     `json:"logical_bytes"`
	IdenticalBytes int64     `json:"identical_bytes"`
	DeltaBytes     int64     `json:"delta_bytes"`
	NewBytes       int64     `json:"new_bytes"`
	StoredBytes    *int64    `json:"stored_bytes"`
	SentBytes      *int64    `json:"sent_bytes"`
	Notes          []string  `json:"notes,omitempty"`
}

type saveArgs struct {
	naming
	Region     uint64              `json:"region"`
	Files      map[string][]extent `json:"files"`
	BaseRegion uint64              `json:"base_region"`
	Keep       bool                `json:"keep"` // the region may be a later save's BaseRegion
}

// inMemory is what messages call the files of a save.
const inMemory = "the save"

// save makes a version of files in a region. A base in memory spares reading one over a link.
func (c *call) save(args saveArgs) (result any, err error) {
	err = c.regions.with(args.Region, args.BaseRegion, func(r, base *region) (err error) {
		r.saved, r.loaded = nil, nil
		read := store.ReadOptions{Memory: map[string]*io.SectionReader{}, Partial: args.partial(), Progress: c.progress}
		for path, extents := range args.Files {
			if read.Memory[path], err = r.file(extents); err != nil {
				return err
			}
		}
		adds := c.place.store != nil && (base.saved == nil || args.Base != "")
		if adds {
			result, err = c.addToStore(inMemory, args.naming, read)
			if err != nil || !args.Keep {
				return err
			}
		}
		v, err := store.Hash(c.session.ctx, inMemory, read) // which may outlast this request
		if err == nil && !adds {
			result, err = c.pushFiles(v, base.saved, args.naming, store.Filter{})
		}
		if err == nil && args.Keep {
			r.saved = v
		}
		return err
	})
	return result, err
}

type addArgs struct {
	naming
	filter
	Path string `json:"path"`
}

type filter struct {
	Include []string `json:"include"`
	Exclude []string `json:"exclude"`
}

func (c *call) add(args addArgs) (any, error) {
	read := store.ReadOptions{Filter: store.Filter(args.filter), Partial: args.partial(), Progress: c.progress}
	if c.place.store != nil {
		return c.addToStore(args.Path, args.naming, read)
	}
	v, err := store.Hash(c.ctx, args.Path, read)
	if err != nil {
		return nil, err
	}
	return c.pushFiles(v, nil, args.naming, read.Filter)
}

func (c *call) addToStore(path string, as naming, read store.ReadOptions) (any, error) {
	opts := store.AddOptions{ReadOptions: read, Base: as.Base, Message: as.Message, Labels: as.Labels, Force: as.Force}
	opts.Part = store.Part(as.Part)
	a, err := c.place.store.Add(c.ctx, path, as.Ref, opts)
	if err != nil {
		return nil, err
	}
	return saved{a.Root, a.LogicalBytes, a.IdenticalBytes, a.DeltaBytes, a.NewBytes, &a.StoredBytes, nil, a.Notes}, nil
}

// pushFiles sends hashed files, as deltas against the base that the user has named, or else against base, which may be nil.
func (c *call) pushFiles(v, base *store.Version, as naming, chosen store.Filter) (any, error) {
	if _, err := catalog.ParseTarget(as.Ref); err != nil {
		return nil, err
	}
	about := &repo.Unwrap(v).About
	about.Message, about.Labels = as.Message, as.Labels
	if err := about.Check(); err != nil {
		return nil, err
	}
	if as.Base != "" {
		var err error
		if base, err = c.namedBase(as, base, chosen); err != nil {
			return nil, fmt.Errorf("base: %w", err)
		}
	}
	return c.place.withRemote(func(remote *sync.Remote) (any, error) {
		opts := sync.PushOptions{Options: sync.Options{Force: as.Force, Progress: c.progress}, As: as.Ref, Base: base}
		opts.Part = store.Part(as.Part)
		r, err := remote.Push(c.ctx, v, opts)
		if err != nil {
			return nil, err
		}
		notes := slices.Concat(v.Notes, r.Notes)
		return saved{r.Root, r.FullSyncBytes, r.IdenticalBytes, r.DeltaBytes, r.NewBytes, nil, &r.IncrementalSyncBytes, notes}, nil
	})
}

// namedBase returns kept if that is the base, and otherwise plain files or a version that is read over the link.
// Of plain files, a part reads only those that it has chosen.
func (c *call) namedBase(as naming, kept *store.Version, chosen store.Filter) (*store.Version, error) {
	if as.partial() && address.IsPath(as.Base) {
		return store.Hash(c.ctx, as.Base, store.ReadOptions{Filter: chosen, Partial: true, Progress: c.progress})
	}
	v, err := c.versionOrPath(as.Base)
	if err == nil && kept != nil && kept.Root == v.Root {
		return kept, nil
	}
	return v, err
}

// versionOrPath opens plain files if arg starts with . or /.
func (c *call) versionOrPath(arg string) (*store.Version, error) {
	if address.IsPath(arg) {
		return store.Hash(c.ctx, arg, store.ReadOptions{Progress: c.progress})
	}
	return c.place.version(c.ctx, arg)
}
