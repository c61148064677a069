package upkeep

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/repo"
	"mstore/internal/repo/catalog"
	"mstore/internal/repo/claim"
	"mstore/internal/repo/pack"
	"mstore/merkle"
)

// entriesInFlight is about how many entries of tables wait at once to join an inventory.
const entriesInFlight = 1 << 16

// An inventory is all that a store holds, as a graph in memory. It comes from
// the packs and the logs themselves: what gc deletes never depends on a cache.
type inventory struct {
	ctx     context.Context
	repo    *repo.Repo
	catalog *catalog.Catalog

	records   []string
	unused    sync.Map // the name of a record → its unusedRecord, once read
	accounted sync.Map // the files of unused records that a log entry accounts for
	claims    map[string]claim.Claim
	models    []*catalog.Model // those without versions too
	lists     map[string]claim.DeleteList
	marks     map[pack.Place]bool
	packs     map[pack.Name]*storedPack
	*graph

	spareSince time.Time       // versions that were removed after this count as live, unless it is zero
	unsparable map[string]bool // the records of those that are no longer whole

	neverSpared map[string]bool // the records that are made final whenever they were removed
}

func newInventory(ctx context.Context, r *repo.Repo) *inventory {
	inv := &inventory{ctx: ctx, repo: r, catalog: r.NewCatalog(), packs: map[pack.Name]*storedPack{}, graph: newGraph(), unsparable: map[string]bool{}}
	inv.catalog.TrackRemovals()
	return inv
}

func (inv *inventory) checkFormat() error { return inv.repo.CheckFormat(inv.ctx) }

// update reads what has changed in the store.
func (inv *inventory) update() error {
	// A writer goes claim, packs, record, log, release, and a gc goes list, delete,
	// take back the list. Read in this order, whoever is missed at one step has
	// already done the work that a later step sees.
	for _, step := range []func() error{inv.readNames, inv.readLists, inv.readPacks} {
		if err := step(); err != nil {
			return err
		}
	}
	inv.noteOthers()
	clear(inv.unsparable) // beside another gc, a version can seem broken for one look
	inv.markLive()
	return nil
}

// readNames reads the records, the claims and the logs, in that order.
func (inv *inventory) readNames() error {
	for _, step := range []func() error{inv.readRecords, inv.readClaims, inv.readLogs} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (inv *inventory) readRecords() (err error) {
	inv.records, err = inv.catalog.ListRecords(inv.ctx)
	return err
}

func (inv *inventory) readClaims() (err error) {
	inv.claims, err = claim.ReadClaims(inv.ctx, inv.repo.Backend())
	return err
}

func (inv *inventory) readLogs() error {
	names, err := inv.catalog.Names(inv.ctx)
	if err != nil {
		return err
	}
	inv.models = make([]*catalog.Model, len(names))
	return work.Requests(inv.ctx, len(names), func(i int) (err error) {
		inv.models[i], err = inv.catalog.Model(inv.ctx, names[i])
		return err
	})
}

func (inv *inventory) readLists() (err error) {
	inv.lists, err = claim.ReadDeleteLists(inv.ctx, inv.repo.Backend())
	if err == nil {
		inv.marks, err = inv.repo.Marks(inv.ctx)
	}
	return err
}

func (inv *inventory) readPacks() error {
	fresh, err := inv.repo.ListPacks(inv.ctx)
	if err != nil {
		return err
	}
	for name, s := range inv.packs {
		if size, ok := fresh[name]; !ok || size != s.size {
			inv.drop(s)
		} else {
			delete(fresh, name)
		}
	}
	var mu sync.Mutex
	names := slices.Collect(maps.Keys(fresh))
	// Fewer tables are read at once where they are long, and each is taken to be as long as the last.
	room, length := semaphore.NewWeighted(entriesInFlight), new(atomic.Int64)
	if inv.isLarge() && !inv.repo.Distant() {
		length.Store(entriesInFlight) // gc fills the packs that it writes
	}
	return work.Requests(inv.ctx, len(names), func(i int) error {
		expected := min(length.Load(), entriesInFlight)
		if err := room.Acquire(inv.ctx, expected); err != nil {
			return context.Cause(inv.ctx)
		}
		defer room.Release(expected)
		table, err := pack.ReadTable(inv.ctx, inv.repo.Backend(), names[i], fresh[names[i]])
		length.Store(int64(len(table.Entries)))
		var nodes map[int64]*merkle.Node
		if err == nil {
			err = table.CheckKnown()
		}
		if err == nil {
			nodes, err = inv.readNodes(&table)
		}
		err = inv.repo.AsDamage(inv.ctx, names[i], err)
		mu.Lock()
		defer mu.Unlock()
		if inv.isLarge() && len(table.Entries) > entriesInFlight {
			defer debug.FreeOSMemory() // the runtime would keep what the table has grown through
		}
		switch {
		case !inv.hasRoom():
			return errors.New("the store has more than the 4 billion objects that one run can look after; split it into several")
		case err == nil:
			inv.addPack(&table, nodes)
		case errors.Is(err, fault.ErrCorrupt):
			inv.packs[names[i]] = &storedPack{name: names[i], size: fresh[names[i]], damage: err}
		case !errors.Is(err, fs.ErrNotExist):
			return err
		}
		return nil
	})
}

// readNodes returns a pack's sound nodes by offset.
func (inv *inventory) readNodes(t *pack.Table) (map[int64]*merkle.Node, error) {
	nodes := map[int64]*merkle.Node{}
	return nodes, pack.Walk(inv.ctx, inv.repo.Backend(), t, func(e *pack.Entry) bool { return e.Kind == pack.Node },
		func(e *pack.Entry, data []byte, damage error) error {
			if n, err := merkle.DecodeNode(data); damage == nil && err == nil && n.ID() == e.ID {
				nodes[e.Offset] = n
			}
			return nil
		})
}

// noteOthers applies the claims, the delete lists and the marks to the packs.
func (inv *inventory) noteOthers() {
	claimed, listed := map[pack.Name]bool{}, map[pack.Name]bool{}
	for _, c := range inv.claims {
		for _, name := range c.Packs {
			claimed[name] = true
		}
	}
	for _, list := range inv.lists {
		for _, name := range list.Packs {
			listed[name] = true
		}
	}
	owners := inv.owners()
	for name, s := range inv.packs {
		s.claimed, s.listed = claimed[name] || owners[name.Owner().String()], listed[name]
		if inv.marks[pack.Place{Pack: name}] && s.damage == nil {
			s.damage = fault.Errorf(fault.ErrCorrupt, "pack %s is known to be damaged", name)
		}
	}
	for p := range inv.marks {
		if cp := inv.at(p); cp.exists() {
			cp.set(bad)
		}
	}
}

// owners returns the writers that have a claim.
func (inv *inventory) owners() map[string]bool {
	owners := map[string]bool{}
	for file := range inv.claims {
		owners[claim.OwnerOf(file)] = true
	}
	return owners
}

// fingerprint changes when a log or the set of packs does.
func (inv *inventory) fingerprint() string {
	var b strings.Builder
	for _, m := range inv.models {
		fmt.Fprintln(&b, m.Name, m.Entries)
	}
	for _, s := range inv.sorted(func(*storedPack) bool { return true }) {
		b.Write(s.name[:])
	}
	return b.String()
}
