package repo

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"

	"mstore/internal/catalog"
	"mstore/internal/codec"
	"mstore/internal/fault"
	"mstore/internal/index"
	"mstore/internal/pack"
	"mstore/internal/work"
	"mstore/merkle"
)

// An inventory is all that a store holds, as a graph in memory. It comes from
// the packs and the logs themselves: what gc deletes never depends on a cache.
type inventory struct {
	ctx     context.Context
	repo    *Repo
	catalog *catalog.Catalog

	records []string
	stale   sync.Map // record → orphan, once read
	claims  map[string]claim
	models  []*catalog.Model // those without versions too
	lists   map[string]deleteList
	marks   map[place]bool
	shelves map[pack.Name]*shelf
	objects map[pack.Key]*object

	live []*object // those in the tree of a version, and their sketches
}

// A shelf is a pack in an inventory.
type shelf struct {
	name            pack.Name
	size, chunksEnd int64
	copies          []held
	damage          error // of its table, or of the whole as a mark has it

	listed  bool    // a gc is deleting it
	leaving bool    // this gc is copying it out
	claimed bool    // a writer needs it
	kept    int64   // the footprint of its chosen copies
	useful  float64 // the share of it that is some copy of a needed object
}

// An object is a chunk, node or sketch that is stored or mentioned.
type object struct {
	pack.Key
	copies   []*held
	children []*object // of a node that has been read
	size     int64     // plain bytes in it, or beneath it
	chosen   *held     // the copy to keep, if it is needed and whole
	users    int32     // how many chosen copies need it
	live     bool
}

// A held is one stored copy.
type held struct {
	*object
	shelf *shelf
	needs []*object // its base, then any factors

	offset, stored, crc uint32
	footprint           int32
	price               float32 // see priceOf; 0 until it is worked out
	dtype               codec.Type
	method              codec.Method
	depth, skip         uint8

	bad        bool // damaged
	superseded bool // gc has written a better one
	keep       bool
}

func (h *held) place() place { return place{h.shelf.name, int64(h.offset)} }

func (h *held) entry() pack.Entry {
	e := pack.Entry{Key: h.Key, Offset: int64(h.offset), Stored: int(h.stored), CRC: h.crc}
	if h.Kind == pack.Chunk {
		e.Size, e.Type, e.Method, e.Depth, e.Skip = int(h.size), h.dtype, h.method, h.depth, h.skip
	}
	for _, need := range h.needs {
		e.Needs = append(e.Needs, need.Key)
	}
	return e
}

func (h *held) copy() index.Copy {
	return index.Copy{Pack: h.shelf.name, Entry: h.entry(), ChunksEnd: h.shelf.chunksEnd}
}

// below returns the depth that a copy of its need i must stay under. Factors are coded alone.
func (h *held) below(i int) int {
	if i > 0 {
		return 1
	}
	return int(h.depth)
}

func (r *Repo) newInventory(ctx context.Context) *inventory {
	return &inventory{ctx: ctx, repo: r, catalog: catalog.New(r.backend), shelves: map[pack.Name]*shelf{}, objects: map[pack.Key]*object{}}
}

// update reads what has changed in the store.
func (inv *inventory) update() error {
	// A writer goes claim, packs, record, log, release, and a gc goes list, delete,
	// take back the list. Read in this order, whoever is missed at one step has
	// already done the work that a later step sees.
	for _, step := range []func() error{inv.readRecords, inv.readClaims, inv.readLogs, inv.readLists, inv.readPacks} {
		if err := step(); err != nil {
			return err
		}
	}
	inv.noteOthers()
	inv.markLive()
	return nil
}

func (inv *inventory) readRecords() (err error) {
	inv.records, err = listFiles(inv.ctx, inv.repo.backend, catalog.RecordDir)
	return err
}

func (inv *inventory) readClaims() (err error) {
	inv.claims, err = readFolder[claim](inv.ctx, inv.repo.backend, claimDir)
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
	if inv.lists, err = readFolder[deleteList](inv.ctx, inv.repo.backend, deleteDir); err == nil {
		inv.marks, err = inv.repo.marks(inv.ctx)
	}
	return err
}

func (inv *inventory) readPacks() error {
	fresh, err := inv.repo.listPacks(inv.ctx)
	if err != nil {
		return err
	}
	for name, s := range inv.shelves {
		if size, ok := fresh[name]; !ok || size != s.size {
			inv.drop(s)
		} else {
			delete(fresh, name)
		}
	}
	var mu sync.Mutex
	names := slices.Collect(maps.Keys(fresh))
	return work.Requests(inv.ctx, len(names), func(i int) error {
		table, err := pack.ReadTable(inv.ctx, inv.repo.backend, names[i], fresh[names[i]])
		var nodes map[int64]*merkle.Node
		if err == nil {
			nodes, err = inv.readNodes(&table)
		}
		mu.Lock()
		defer mu.Unlock()
		switch {
		case err == nil:
			inv.shelve(&table, nodes)
		case errors.Is(err, fault.ErrCorrupt):
			inv.shelves[names[i]] = &shelf{name: names[i], size: fresh[names[i]], damage: err}
		case !errors.Is(err, fs.ErrNotExist):
			return err
		}
		return nil
	})
}

// readNodes returns a pack's sound nodes by offset.
func (inv *inventory) readNodes(t *pack.Table) (map[int64]*merkle.Node, error) {
	nodes := map[int64]*merkle.Node{}
	return nodes, pack.Walk(inv.ctx, inv.repo.backend, t, func(e *pack.Entry) bool { return e.Kind == pack.Node },
		func(e *pack.Entry, data []byte, damage error) error {
			if n, err := merkle.DecodeNode(data); damage == nil && err == nil && n.ID() == e.ID {
				nodes[e.Offset] = n
			}
			return nil
		})
}

func (inv *inventory) object(key pack.Key) *object {
	o := inv.objects[key]
	if o == nil {
		o = &object{Key: key}
		inv.objects[key] = o
	}
	return o
}

func (inv *inventory) root(v catalog.Version) *object {
	return inv.object(pack.Key{Kind: pack.Node, ID: v.Root})
}

func (inv *inventory) shelve(t *pack.Table, nodes map[int64]*merkle.Node) *shelf {
	s := &shelf{name: t.Name, size: t.Size, copies: make([]held, len(t.Entries))}
	for i := range t.Entries {
		e, h := &t.Entries[i], &s.copies[i]
		*h = held{
			object: inv.object(e.Key), shelf: s, offset: uint32(e.Offset), stored: uint32(e.Stored), crc: e.CRC,
			footprint: int32(e.Footprint()), dtype: e.Type, method: e.Method, depth: e.Depth, skip: e.Skip,
		}
		for _, need := range e.Needs {
			h.needs = append(h.needs, inv.object(need))
		}
		switch h.copies = append(h.copies, h); e.Kind {
		case pack.Chunk:
			h.size, s.chunksEnd = int64(e.Size), e.Offset+int64(e.Stored)
		case pack.Node:
			if h.bad = nodes[e.Offset] == nil; !h.bad {
				inv.open(h.object, nodes[e.Offset])
			}
		}
	}
	inv.shelves[s.name] = s
	return s
}

// open links a node to its children.
func (inv *inventory) open(o *object, n *merkle.Node) {
	if o.children != nil {
		return
	}
	o.children, o.size = make([]*object, len(n.Entries)), n.Size()
	for i, e := range n.Entries {
		if e.Kind == merkle.KindChunk {
			o.children[i] = inv.object(pack.Key{Kind: pack.Chunk, ID: e.ID})
			o.children[i].size = e.Size
		} else {
			o.children[i] = inv.object(pack.Key{Kind: pack.Node, ID: e.ID})
		}
	}
}

func (inv *inventory) drop(s *shelf) {
	delete(inv.shelves, s.name)
	for i := range s.copies {
		o := s.copies[i].object
		o.copies = slices.DeleteFunc(o.copies, func(h *held) bool { return h.shelf == s })
	}
}

// noteOthers applies the claims, the delete lists and the marks to the shelves.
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
	for name, s := range inv.shelves {
		s.claimed, s.listed = claimed[name] || owners[name.Owner().String()], listed[name]
		if inv.marks[place{pack: name}] && s.damage == nil {
			s.damage = fault.Errorf(fault.ErrCorrupt, "pack %s is known to be damaged", name)
		}
	}
	for p := range inv.marks {
		if h := inv.at(p); h != nil {
			h.bad = true
		}
	}
}

// owners returns the writers that have a claim.
func (inv *inventory) owners() map[string]bool {
	owners := map[string]bool{}
	for file := range inv.claims {
		owner, _, _ := strings.Cut(file, ".")
		owners[owner] = true
	}
	return owners
}

// at returns the copy at a place, or nil.
func (inv *inventory) at(p place) *held {
	if s := inv.shelves[p.pack]; s != nil {
		if i, ok := slices.BinarySearchFunc(s.copies, p.offset, func(h held, offset int64) int { return cmp.Compare(int64(h.offset), offset) }); ok {
			return &s.copies[i]
		}
	}
	return nil
}

func (inv *inventory) markLive() {
	for _, o := range inv.live {
		o.live = false
	}
	inv.live = inv.live[:0]
	var visit func(*object)
	visit = func(o *object) {
		if o == nil || o.live {
			return
		}
		o.live, inv.live = true, append(inv.live, o)
		if o.Kind == pack.Node {
			visit(inv.objects[pack.Key{Kind: pack.Sketch, ID: o.ID}])
		}
		for _, child := range o.children {
			visit(child)
		}
	}
	for _, m := range inv.models {
		for _, v := range m.Versions {
			visit(inv.root(v))
		}
	}
}

// sorted returns the shelves that accept takes, by name.
func (inv *inventory) sorted(accept func(*shelf) bool) (shelves []*shelf) {
	for _, s := range inv.shelves {
		if accept(s) {
			shelves = append(shelves, s)
		}
	}
	slices.SortFunc(shelves, compareNames)
	return shelves
}

func compareNames(a, b *shelf) int { return slices.Compare(a.name[:], b.name[:]) }

func totalSize(shelves []*shelf) (size int64) {
	for _, s := range shelves {
		size += s.size
	}
	return size
}

// packBytes returns the size of all packs.
func (inv *inventory) packBytes() int64 { return totalSize(slices.Collect(maps.Values(inv.shelves))) }

// table returns a shelf's table as it is in the pack.
func (s *shelf) table() *pack.Table {
	t := &pack.Table{Name: s.name, Size: s.size, Entries: make([]pack.Entry, len(s.copies))}
	for i := range s.copies {
		t.Entries[i] = s.copies[i].entry()
	}
	return t
}

// walk reads the copies on a shelf that want accepts. See [pack.Walk].
func (inv *inventory) walk(s *shelf, want func(*held) bool, visit func(h *held, data []byte, damage error) error) error {
	if err := context.Cause(inv.ctx); err != nil {
		return err
	}
	t := s.table()
	heldAt := make(map[*pack.Entry]*held, len(t.Entries))
	for i := range t.Entries {
		heldAt[&t.Entries[i]] = &s.copies[i]
	}
	return pack.Walk(inv.ctx, inv.repo.backend, t, func(e *pack.Entry) bool { return want(heldAt[e]) },
		func(e *pack.Entry, data []byte, damage error) error { return visit(heldAt[e], data, damage) })
}
