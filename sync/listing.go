package sync

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/net/wire"
	"mstore/internal/repo/catalog"
	"mstore/merkle"
)

// The requests by which a mirror compares two stores.
var (
	opHeads   = op[headsRequest, headsReply]{"heads", overNames(ofStore((*storePeer).heads))}
	opListing = op[listingRequest, listingReply]{"listing", overNames(ofStore((*storePeer).listing))}
)

type headsRequest struct {
	Names []string `cbor:"1,keyasint,omitempty"` // or none, for all
}

type headsReply struct {
	Heads  []head `cbor:"1,keyasint,omitempty"`
	Format int    `cbor:"2,keyasint"` // the store's
}

// A head is the end of a model's log. It is cheap to read, and changes whenever the model does.
type head struct {
	Name    string `cbor:"1,keyasint"`
	Entries int    `cbor:"2,keyasint,omitempty"` // 0 if the log is damaged
	Changed int64  `cbor:"3,keyasint,omitempty"` // the last entry's time, in nanoseconds since 1970
}

type listingRequest struct {
	Name   string    `cbor:"1,keyasint"`
	Have   merkle.ID `cbor:"2,keyasint,omitzero"`  // leave the listing out if this is its digest
	Brief  bool      `cbor:"3,keyasint,omitempty"` // leave it out in any case
	Settle bool      `cbor:"4,keyasint,omitempty"` // make the log durable, which a killed writer may have left undone
}

type listingReply struct {
	Digest  merkle.ID `cbor:"1,keyasint"`
	Listing listing   `cbor:"2,keyasint"`
}

// A listing is all that a store says about a model's versions, and nothing of how it keeps them.
type listing struct {
	Versions []listedVersion `cbor:"1,keyasint,omitempty"` // the oldest first
	Numbered int             `cbor:"2,keyasint,omitempty"`
}

// A listedVersion is a [catalog.Version] with its record and its tags.
type listedVersion struct {
	Root      merkle.ID     `cbor:"1,keyasint"`
	Size      int64         `cbor:"2,keyasint"`
	About     catalog.About `cbor:"3,keyasint"`
	Added     time.Time     `cbor:"4,keyasint"`
	Number    int           `cbor:"5,keyasint"`
	Order     int           `cbor:"6,keyasint"`
	SlimOf    merkle.ID     `cbor:"7,keyasint,omitzero"`
	Tags      []string      `cbor:"8,keyasint,omitempty"`
	Protected []string      `cbor:"9,keyasint,omitempty"`
}

// check refuses what a log could not hold.
func (l listing) check() error {
	inRange := func(n, least int) bool { return n >= least && n < math.MaxInt32/2 }
	if !inRange(l.Numbered, 0) {
		return wire.Violation("it lists a model that has had %d versions", l.Numbered)
	}
	seen := map[merkle.ID]bool{}
	for _, v := range l.Versions {
		fitsNanoseconds := time.Unix(0, v.Added.UnixNano()).Equal(v.Added)
		if v.Root.IsZero() || seen[v.Root] || !inRange(v.Number, 1) || !inRange(v.Order, 1) || !fitsNanoseconds {
			return wire.Violation("it lists %s twice, or with an impossible number or time", v.Root.Short())
		}
		seen[v.Root] = true
		if err := cmp.Or(v.About.Check(), new(catalog.Model).CheckTags(v.Root, v.Tags, false)); err != nil {
			return err
		}
	}
	return nil
}

// heads has one for each name that has a log, even if its versions have gone.
func (n names) heads(ctx context.Context, req headsRequest) (headsReply, error) {
	if !n.served {
		if err := storeOf(n.repo).CheckExists(ctx); err != nil {
			return headsReply{}, err
		}
	}
	if err := n.repo.CheckFormat(ctx); err != nil { // it may have been upgraded under a running server
		return headsReply{}, err
	}
	all, err := n.repo.Catalog().Names(ctx)
	if err != nil {
		return headsReply{}, err
	}
	if len(req.Names) > 0 {
		slices.Sort(req.Names)
		all = slices.DeleteFunc(all, func(name string) bool {
			_, asked := slices.BinarySearch(req.Names, name)
			return !asked
		})
	}
	all = keepReadable(ctx, all, func(name string) string { return name })
	heads := make([]head, len(all))
	err = work.Requests(ctx, len(all), func(i int) error {
		heads[i].Name = all[i]
		m, err := n.repo.Catalog().Model(ctx, all[i])
		if errors.Is(err, fault.ErrCorrupt) {
			return nil // its listing says so, and the other models can still be mirrored
		} else if err == nil && m.Entries > 0 {
			heads[i].Entries, heads[i].Changed = m.Entries, m.Changed.UnixNano()
		}
		return err
	})
	return headsReply{heads, n.repo.Format()}, err
}

// listing is empty for a model that has no versions.
func (n names) listing(ctx context.Context, req listingRequest) (reply listingReply, err error) {
	if err := catalog.CheckName(req.Name); err != nil {
		return reply, err
	}
	m, err := n.repo.WithModel(ctx, req.Name, func(m *catalog.Model) (err error) {
		reply.Listing, err = n.listingOf(ctx, m)
		return err
	})
	if errors.Is(err, fault.ErrNotFound) {
		reply.Listing = listing{}
		m, err = n.repo.Catalog().Model(ctx, req.Name)
	}
	if err == nil && req.Settle {
		err = n.repo.Catalog().Settle(m)
	}
	if err != nil {
		return reply, err
	}
	encoded, err := json.Marshal(reply.Listing) // which sorts the labels
	reply.Digest = merkle.Sum(encoded)
	if req.Brief || req.Have == reply.Digest {
		return listingReply{Digest: reply.Digest}, err
	}
	// The requests that follow name no version, so they could not find the packs of a new one.
	return reply, cmp.Or(err, n.repo.Catchup(ctx))
}

func (n names) listingOf(ctx context.Context, m *catalog.Model) (listing, error) {
	records, damage, err := n.repo.Records(ctx, m)
	if err != nil {
		return listing{}, err
	}
	l, tags := listing{Numbered: m.Numbered}, m.TagsByRoot()
	for i, v := range m.Versions {
		if damage[i] != nil {
			return l, fmt.Errorf("%s: %w", m.RefTo(v.Root), damage[i])
		}
		l.Versions = append(l.Versions, listedVersion{
			Root: v.Root, Size: records[i].Size, About: records[i].About, Added: v.Added.UTC(), Number: v.Number, Order: v.Order,
			SlimOf: v.SlimOf, Tags: tags[v.Root], Protected: m.ProtectedTagsOf(v.Root),
		})
	}
	return l, nil
}
