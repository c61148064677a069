package sync

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/parts"
	"mstore/internal/lib/work"
	"mstore/internal/net/wire"
	"mstore/internal/repo"
	"mstore/internal/scan"
	"mstore/internal/source"
	"mstore/merkle"
	"mstore/store"
)

// LoadOptions adjust [Load].
type LoadOptions struct {
	Seeds    []string    // files or folders that stand in for versions which the bundle takes for granted
	Expect   []merkle.ID // if there are any, the bundle must hold them, and only they are named
	Force    bool        // move tags that name other content
	Progress store.Progress
}

// Load adds the versions of the bundle in dir to s. It only reads dir, and
// writes nothing before it has checked every part and found every base.
func Load(ctx context.Context, s *store.Store, dir string, opts LoadOptions) (*Report, error) {
	b, err := readBundle(dir)
	if err != nil {
		return nil, err
	}
	for _, root := range opts.Expect {
		if !slices.ContainsFunc(b.Versions, func(v bundledRoot) bool { return v.Root == root }) {
			return nil, fault.WithHint(fault.Errorf(fault.ErrCorrupt, "the bundle in %s does not hold %s", dir, root), "check that it is the bundle that you meant")
		}
	}
	// The second time, the store knows what it has lost, and takes that from the bundle too.
	report, err := loadOnce(ctx, s, b, dir, opts)
	if errors.Is(err, errChunksGone) {
		return loadOnce(ctx, s, b, dir, opts)
	}
	return report, err
}

var errChunksGone = errors.New("gc took some of its chunks away during the load")

func loadOnce(ctx context.Context, s *store.Store, b *bundle, dir string, opts LoadOptions) (_ *Report, err error) {
	l := &loader{bundle: b, dir: dir, opts: opts, pool: chunk.NewPool()}
	l.to = newStorePeer(ctx, repo.Of(s), storeAccess{pool: l.pool})
	l.nodes, l.coming = merkle.NodeMap{}, map[merkle.ID]bool{}
	if l.seeds, _, err = hashSeeds(ctx, opts.Seeds, opts.Progress); err != nil {
		return nil, err
	}
	if err := repo.Of(s).Catchup(ctx); err != nil {
		return nil, err
	}
	for _, pass := range []struct {
		phase string
		each  func(context.Context, int, chunkStream, func() (commitRequest, error)) error
	}{{"checking", l.check}, {"loading", l.load}} {
		if err := l.read(ctx, work.Progress(opts.Progress).Start(pass.phase, b.size()), pass.each); err != nil {
			return nil, err
		}
	}
	l.total.IncrementalSyncBytes = b.size()
	l.total.derive()
	return &l.total, nil
}

type loader struct {
	*bundle
	dir   string
	opts  LoadOptions
	pool  chunk.Pool
	to    *storePeer
	seeds *scan.Hashed

	nodes  merkle.NodeMap     // all that the bundle has
	coming map[merkle.ID]bool // chunks that the store will have by this point in the bundle
	plans  []loadPlan
	total  Report
}

// A loadPlan is what checking has learned about one version.
type loadPlan struct {
	seeded []want // to be stored from the seeds first
	// recoded are derived chunks whose source is among the seeds. They are stored alone, and it stays out of the store.
	recoded map[merkle.ID]bool
	nodes   merkle.NodeMap
	counts  byteCounts
}

// read goes through the bundle once. each takes a version's chunks, and then its commit.
func (l *loader) read(ctx context.Context, meter *work.Meter, each func(context.Context, int, chunkStream, func() (commitRequest, error)) error) error {
	files, err := parts.Open(l.dir, l.Parts)
	if err != nil {
		return err
	}
	defer files.Close()
	in := bufio.NewReaderSize(files, 64<<10)
	for i := 0; i < len(l.Versions) && err == nil; i++ {
		chunks := func(ctx context.Context, emit func(*dataFrame) error) error {
			return readChunks(wire.NewReader(in))(ctx, func(c *dataFrame) error {
				meter.Add(c.frameSize())
				return cmp.Or(context.Cause(ctx), emit(c))
			})
		}
		err = each(ctx, i, chunks, func() (commitRequest, error) {
			r := wire.NewReader(in)
			req, err := wire.Receive[commitRequest](r)
			if err == nil && req.Offer.Root != l.Versions[i].Root {
				err = wire.Broken(errors.New("it holds another version than its index says"))
			}
			return req, cmp.Or(err, r.Drain())
		})
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	// A damaged part explains whatever else went wrong.
	if damage := files.Check(); damage != nil {
		return damage
	} else if errors.Is(err, wire.ErrBroken) {
		return fault.Errorf(fault.ErrCorrupt, "the bundle in %s is malformed: %v", l.dir, strings.TrimPrefix(err.Error(), wire.ErrBroken.Error()+": "))
	}
	return err
}

func (l *loader) check(ctx context.Context, i int, chunks chunkStream, commit func() (commitRequest, error)) error {
	p := loadPlan{recoded: map[merkle.ID]bool{}}
	var arriving []merkle.ID
	err := chunks(ctx, func(c *dataFrame) error {
		p.counts.add(float64(c.Size), float64(c.frameSize()), !c.Base.IsZero())
		arriving = append(arriving, c.ID)
		if chunk.Derived(codec.MethodOf(c.Payload)) {
			return l.needSource(i, &p, c)
		}
		if c.Base.IsZero() {
			return nil
		}
		return l.need(i, &p, c.Base)
	})
	if err != nil {
		return err
	}
	for _, id := range arriving {
		l.coming[id] = true
	}
	req, err := commit()
	if err != nil {
		return err
	}
	sent, err := decodeNodes(req.Nodes)
	if err != nil {
		return err
	}
	maps.Copy(l.nodes, sent)
	tree, nodes, err := merkle.Check(overlay{l.nodes, source.Union{l.seeds, l.to.source()}}, req.Offer.Root)
	if errors.Is(err, errAbsent) {
		return l.noBase(i)
	} else if err != nil {
		return err
	}
	p.nodes = nodes
	for _, n := range p.nodes {
		for _, e := range n.Entries {
			if e.Kind != merkle.KindChunk {
				continue
			}
			if err := l.need(i, &p, e.ID); err != nil {
				return err
			}
		}
	}
	l.plans = append(l.plans, p)
	if !l.named(i) {
		return nil
	}
	greeting, err := l.greet(ctx, req.Offer)
	if err != nil {
		return err
	}
	return greeting.checkScheme(req.Offer.Name, tree)
}

func (l *loader) greet(ctx context.Context, o offer) (greetReply, error) {
	return l.to.greet(ctx, greetRequest{Root: o.Root, Name: o.Name, Tags: o.Tags, Force: l.opts.Force})
}

// need makes sure that the store will have a chunk.
func (l *loader) need(i int, p *loadPlan, id merkle.ID) error {
	if l.coming[id] {
		return nil
	}
	l.coming[id] = true
	if held, err := l.to.source().Holds(merkle.KindChunk, id); held || err != nil {
		return err
	}
	var c codec.Chunk
	if held, _ := l.seeds.Holds(merkle.KindChunk, id); !held {
		return l.noBase(i)
	}
	err := l.pool.With(func(s *chunk.Scratch) (err error) {
		c, err = l.seeds.Read(s, id, s.Plain)
		s.Plain = c.Data
		return err
	})
	p.seeded = append(p.seeded, want{ID: id, Size: len(c.Data), Type: c.Type})
	return err
}

// needSource makes sure that the store or the seeds will have each base of a derived chunk.
func (l *loader) needSource(i int, p *loadPlan, c *dataFrame) error {
	for _, id := range c.Bases() {
		if l.coming[id] {
			continue
		}
		held, err := l.to.source().Holds(merkle.KindChunk, id)
		if err != nil {
			return err
		}
		if held {
			l.coming[id] = true
			continue
		}
		if seeded, _ := l.seeds.Holds(merkle.KindChunk, id); !seeded {
			return l.noBase(i)
		}
		p.recoded[c.ID] = true
	}
	return nil
}

// recoding returns the stream, with the given chunks decoded and then coded alone.
func (l *loader) recoding(chunks chunkStream, recoded map[merkle.ID]bool) chunkStream {
	bases := source.NewBases(source.Union{l.seeds, l.to.source()})
	return func(ctx context.Context, emit func(*dataFrame) error) error {
		var s chunk.Scratch
		return chunks(ctx, func(c *dataFrame) error {
			if !recoded[c.ID] {
				return emit(c)
			}
			plain, err := bases.Decode(&s, &c.Encoded)
			if err != nil {
				return err
			}
			s.Encoded = s.EncodeFor(chunk.MethodsOf(firstFormat), s.Encoded[:0], plain, codec.Chunk{})
			alone := want{ID: c.ID, Size: c.Size, Type: c.Type}.frame(s.Encoded)
			alone.first = c.first
			return emit(alone)
		})
	}
}

func (l *loader) noBase(i int) error {
	var names []string
	for _, v := range l.Since {
		names = append(names, fmt.Sprintf("%s (%s)", v.Ref, v.Root.Short()))
	}
	if len(names) == 0 {
		return wire.Broken(errors.New("it lacks part of " + l.Versions[i].Ref))
	}
	err := fault.Errorf(fault.ErrNotFound, "%s in this bundle builds on %s, which the store lacks", l.Versions[i].Ref, strings.Join(names, " and "))
	return fault.WithHint(err, "load or add that first, or give its files with --seed")
}

func (l *loader) named(i int) bool {
	return len(l.opts.Expect) == 0 || slices.Contains(l.opts.Expect, l.Versions[i].Root)
}

func (l *loader) load(ctx context.Context, i int, chunks chunkStream, commit func() (commitRequest, error)) error {
	p, v := l.plans[i], l.Versions[i]
	chunks = l.recoding(chunks, p.recoded)
	streams := []chunkStream{chunks}
	if len(p.seeded) > 0 {
		seeds := newEncoder(l.seeds, noCopies{}, l.pool)
		streams = []chunkStream{seeds.send(sendRequest{Wants: p.seeded}), chunks}
	}
	for _, stream := range streams {
		if rejected, err := l.to.receive(ctx, receiveRequest{v.Root}, stream); err != nil {
			return err
		} else if len(rejected.IDs) > 0 {
			return fault.Errorf(fault.ErrCorrupt, "chunk %s of %s does not decode: the bundle is wrong, or its base in the store is damaged", rejected.IDs[0].Short(), v.Ref)
		}
	}
	req, err := commit()
	if err != nil {
		return err
	}
	if !l.named(i) {
		l.total.Notes = append(l.total.Notes, fmt.Sprintf("left out %s, which was not expected", v.Ref))
		return nil
	}
	greeting, err := l.greet(ctx, req.Offer)
	if err != nil {
		return err
	}
	asPull := &transfer{to: endpoint{local: l.to}, offer: req.Offer}
	notes := asPull.latestNotes(ctx, greeting)
	req.Nodes, req.Force = encodeNodes(p.nodes), l.opts.Force
	if reply, err := l.to.commit(ctx, req); err != nil {
		return err
	} else if reply.Incomplete {
		return fault.WithHint(fmt.Errorf("%s: %w", v.Ref, errChunksGone), "run the command again")
	}
	l.total.Add(newReport(req.Offer, p.counts))
	l.total.Notes = append(l.total.Notes, notes...)
	return nil
}
