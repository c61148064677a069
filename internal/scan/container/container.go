// Package container finds the tensors in a version's files and groups them
// into weight sets, so that everything else in mstore is blind to formats.
//
// What it reports shapes root hashes. Its rules and limits, with those of the
// parsers that it calls, are specified in docs/containers.md and are fixed for
// each scheme.
package container

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"sync"

	"mstore/internal/scan/onnx"
	"mstore/merkle"

	"golang.org/x/sync/errgroup"
)

// At most maxOpen files are parsed at once, and only one of them past its first
// smallParse bytes. So many large headers take no more memory to parse than one.
const (
	maxOpen    = 4
	smallParse = 1 << 20
)

// Input is one file of a version. Path is relative, with forward slashes.
type Input struct {
	Path string
	Size int64
	Open func() (ReaderAtCloser, error)
}

// ReaderAtCloser is an open Input.
type ReaderAtCloser interface {
	io.ReaderAt
	io.Closer
}

// Tensor is a range of a file that holds one array in row-major order.
type Tensor struct {
	Names        []string // sorted and unique within the weight set; several when tensors are tied
	DType        string   // safetensors' name or a GGUF block type's; ends in "_BE" when big-endian
	Shape        []uint64 // slowest-varying first
	Offset, Size int64    // in the file
}

// File is what one Input holds.
type File struct {
	// Format is "safetensors", "pytorch", "pytorch-legacy", "pytorch-distributed" or
	// "gguf", or in scheme 2 "npy", "npz", "tar", "flax" or "onnx", which external
	// data has too. It is empty, as is Set, exactly when there are no Tensors.
	Format string
	// Set names the weight set that the tensors belong to.
	Set string
	// Tensors are sorted by offset and then size, never overlap, and lie inside
	// the file. Some may have no bytes.
	Tensors []Tensor
	// Note says why a file that looks like weights is, wholly or partly, plain
	// bytes. It is for people: its wording may change and must not be hashed.
	Note string
}

// Damage is a file that should not be stored unless the user insists.
type Damage struct {
	Path   string
	Cause  string // what is wrong, as a phrase without the path
	Advice string // what to do next
}

func (d Damage) Error() string { return fmt.Sprintf("%q: %s", d.Path, d.Cause) }

// Report is the result of Inspect.
type Report struct {
	// Scheme is the oldest that finds all of the tensors.
	Scheme int
	// Files are parallel to the inputs. A damaged file has no tensors, unless
	// scheme 2 finds that its only fault is bytes after them.
	Files []File
	// Scheme1 is what Files would be under scheme 1.
	Scheme1 []File
	// Damage is in the inputs' order, at most one for each. It is the same in every scheme.
	Damage []Damage
}

// Inspect parses the inputs, whose paths must be distinct, by the schemes up to
// newest. Report.Files depends on their contents and paths alone. The error is
// for failures to read and for cancellation, never for content.
//
// excluded, which may be nil, says whether a path was left out on purpose, so
// that an index that lists it is no damage. Calls to it never overlap.
func Inspect(ctx context.Context, inputs []Input, newest int, excluded func(path string) bool) (Report, error) {
	g := newFileGroup(inputs, inParallel(ctx))
	if err := g.parseScheme1(excluded); err != nil {
		return Report{}, err
	}
	report := Report{Scheme: merkle.Scheme, Scheme1: g.files()}
	report.Files = report.Scheme1
	for _, e := range g.entries {
		if e.damage != nil {
			report.Damage = append(report.Damage, *e.damage)
		}
	}
	if newest == merkle.Scheme {
		return report, nil
	}
	if err := g.parseScheme2(); err != nil {
		return Report{}, err
	}
	report.Files = g.files()
	for i, file := range report.Files {
		if len(file.Tensors) > 0 && len(report.Scheme1[i].Tensors) == 0 {
			report.Scheme = 2
		}
	}
	if report.Scheme == merkle.Scheme {
		// Only the notes may be scheme 2's.
		for i, file := range report.Scheme1 {
			file.Note = report.Files[i].Note
			report.Files[i] = file
		}
	}
	return report, nil
}

// A fileGroup is files that are parsed together.
type fileGroup struct {
	entries []entry  // in the inputs' order
	sorted  []*entry // by path
	byPath  map[string]*entry
	each    eachReader
	inTar   bool // they are the members of an archive
}

// An eachReader opens each entry and passes it to read.
type eachReader func(entries []*entry, read func(*entry, *reader)) error

func inParallel(ctx context.Context) eachReader {
	return func(entries []*entry, read func(*entry, *reader)) error { return readEach(ctx, entries, read) }
}

func newFileGroup(inputs []Input, each eachReader) *fileGroup {
	g := &fileGroup{entries: make([]entry, len(inputs)), byPath: make(map[string]*entry, len(inputs)), each: each}
	for i, in := range inputs {
		e := &g.entries[i]
		e.Input = in
		g.sorted, g.byPath[in.Path] = append(g.sorted, e), e
	}
	slices.SortFunc(g.sorted, func(a, b *entry) int { return cmp.Compare(a.Path, b.Path) })
	return g
}

func (g *fileGroup) files() []File {
	files := make([]File, len(g.entries))
	for i := range g.entries {
		files[i] = g.entries[i].file
	}
	return files
}

// where returns the entries that keep chooses, sorted by path.
func (g *fileGroup) where(keep func(*entry) bool) []*entry {
	return slices.DeleteFunc(slices.Clone(g.sorted), func(e *entry) bool { return !keep(e) })
}

func (g *fileGroup) parseScheme1(excluded func(string) bool) error {
	// Indexes come first, since being listed in one raises what is expected of a file.
	indexes := g.where(func(e *entry) bool { return namedLikeIndex(e.Path) })
	in := lookup{g.byPath, oneAtATime(excluded)}
	if err := g.each(indexes, func(e *entry, r *reader) { e.readIndex(r, in) }); err != nil {
		return err
	}
	linkShards(g.sorted, g.byPath)
	if err := g.each(g.sorted, (*entry).readTensors); err != nil {
		return err
	}
	assignSets(g.sorted)
	reportMissingShards(g.sorted)
	return nil
}

func oneAtATime(excluded func(string) bool) func(string) bool {
	var mu sync.Mutex
	return func(name string) bool {
		mu.Lock()
		defer mu.Unlock()
		return excluded != nil && excluded(name)
	}
}

// entry is an input and what is known of it so far.
type entry struct {
	Input
	file     File
	damage   *Damage
	index    *index // set if this file is an index
	listedBy *entry // the first index that lists this file
	trailing int64  // bytes after the end of a PyTorch file
	flaws    []Flaw // found by Strict

	unchecked bool // Strict expects weights in it, and scheme 1 finds none

	scheme2Format string        // what its first bytes suggest to scheme 2, if anything
	model         *entry        // the ONNX model that it is, or that it holds external data of
	external      []onnx.Tensor // of a model, until they are placed
	absentTensors int           // those of a model whose data file is absent or too short
}

// plain gives up on the file's tensors.
func (e *entry) plain(note string) { e.file = File{Note: note} }

func (e *entry) damaged(cause, advice string) {
	e.plain(cause)
	e.damage = &Damage{Path: e.Path, Cause: cause, Advice: advice}
}

// readEach opens each entry and passes it to read, in parallel.
func readEach(ctx context.Context, entries []*entry, read func(*entry, *reader)) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(maxOpen)
	var largeParse sync.Mutex
	for _, e := range entries {
		if groupCtx.Err() != nil {
			break
		}
		group.Go(func() error {
			f, err := e.Open()
			if err != nil {
				return fmt.Errorf("open %q: %w", e.Path, err)
			}
			r := &reader{ctx: groupCtx, r: f, size: e.Size, largeParse: &largeParse}
			defer r.release()
			read(e, r)
			if err := cmp.Or(r.err, f.Close()); err != nil {
				return fmt.Errorf("read %q: %w", e.Path, err)
			}
			return nil
		})
	}
	return cmp.Or(group.Wait(), ctx.Err())
}
