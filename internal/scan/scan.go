package scan

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"

	chunkers "github.com/PlakarKorp/go-cdc-chunkers"
	_ "github.com/PlakarKorp/go-cdc-chunkers/chunkers/fastcdc" // registers cutAlgorithm

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/chunk/sketch"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/tandem"
	"mstore/internal/lib/work"
	"mstore/internal/scan/container"
	"mstore/internal/source"
	"mstore/merkle"
)

// How bytes outside tensors are cut. These are part of the scheme.
const (
	cutAlgorithm = "fastcdc-v1.0.0"
	cutMin       = 32 << 10
	cutNormal    = 128 << 10
	cutMax       = 512 << 10
)

// A Piece is one chunk of a file, on its way through Scan.
type Piece struct {
	codec.Chunk
	ID     merkle.ID
	Tensor *Tensor // nil for other bytes
	Index  int     // within the tensor
	File   string  // the Input's name
	Offset int64   // within the file

	path string
	slot *merkle.Chunk // where the tree wants its ID
	turn turn
}

// A turn is a piece's place in the order of its file.
type turn struct {
	ctx   context.Context
	after <-chan struct{} // nil for the first piece
	done  chan struct{}
}

// take runs fn once the piece before has had its turn. That piece left the
// queue first, so some worker has it.
func (t turn) take(fn func()) error {
	if t.after != nil {
		if _, err := work.Receive(t.ctx, t.after); err != nil {
			return err
		}
	}
	fn()
	close(t.done)
	return nil
}

// A Tensor is what is known of a tensor while its chunks are being hashed.
type Tensor struct {
	Set, Name string
	Label     sketch.Label
	Sketch    *sketch.Sketch // nil if it is too small
	Base      func() (source.Base, error)

	tree *merkle.Tensor
}

// Scanned is the result of Scan.
type Scanned struct {
	*merkle.Version
	Nodes    merkle.NodeMap
	Sketches map[merkle.ID]*sketch.Sketch
}

// A Visitor sees the contents of a Listing.
type Visitor struct {
	// Tensor, if set, is called before any of the tensor's pieces is.
	Tensor func(*Tensor)
	// Piece, if set, is called from many goroutines, each with its own Scratch. It must not keep the Piece.
	Piece func(*chunk.Scratch, *Piece) error
	// InOrder, if set, is given each file's pieces one at a time and in order, beside
	// the reading rather than in its way. Calls for different files may overlap.
	InOrder func(*Piece)
}

// Scan reads every file once, and builds their tree. It fails if a file changes meanwhile.
func (l *Listing) Scan(ctx context.Context, visit Visitor, meter *work.Meter) (*Scanned, error) {
	files := make([]fileScan, len(l.files))
	produce := func(ctx context.Context, feed work.Feed[Piece]) error {
		const workersPerFile = 3 // a file's own SHA-256 is serial, and keeps about so many busy
		workers := work.Workers()
		return work.EachOn(ctx, workers/workersPerFile+1, len(files), func(r *reader, i int) error {
			files[i] = fileScan{ctx: ctx, lenient: l.lenient, fewCores: workers <= workersPerFile, input: &l.files[i], feed: feed, visit: visit, reader: r}
			return files[i].run()
		})
	}
	err := work.Pipeline(ctx, produce, func(s *chunk.Scratch, p *Piece) error {
		if p.ID.IsZero() {
			p.ID = merkle.Sum(p.Data)
		}
		*p.slot = merkle.Chunk{ID: p.ID, Size: len(p.Data)}
		defer meter.Add(int64(len(p.Data)))
		if visit.InOrder != nil {
			if err := p.turn.take(func() { visit.InOrder(p) }); err != nil {
				return err
			}
		}
		if visit.Piece == nil {
			return nil
		}
		return visit.Piece(s, p)
	})
	if err != nil {
		return nil, err
	}
	// Only now: a checkpoint that is still being saved may rewrite a file that has been read.
	for _, f := range l.files {
		if err := f.checkUnchanged(); err != nil && !l.lenient {
			return nil, err
		}
	}
	return assemble(files, l.scheme)
}

func assemble(files []fileScan, scheme int) (*Scanned, error) {
	out := &Scanned{Version: &merkle.Version{Scheme: scheme}, Sketches: map[merkle.ID]*sketch.Sketch{}}
	sets := map[string]int{}
	for _, f := range files {
		file := merkle.File{Path: f.Name, Size: f.Size, SHA256: f.sum}
		for _, p := range f.layout {
			file.Layout = append(file.Layout, *p)
		}
		out.Files = append(out.Files, file)
		for i, t := range f.tensors {
			if _, ok := sets[f.Set]; !ok {
				sets[f.Set], out.Sets = len(out.Sets), append(out.Sets, merkle.Set{Name: f.Set})
			}
			set := &out.Sets[sets[f.Set]]
			for _, name := range f.Tensors[i].Names {
				set.Tensors = append(set.Tensors, merkle.Named{Name: name, Tensor: t.tree})
			}
		}
	}
	var err error
	if out.Nodes, err = merkle.Build(out.Version); err != nil {
		return nil, err
	}
	for _, f := range files {
		for _, t := range f.tensors {
			if t.Sketch != nil && out.Sketches[t.tree.ID] == nil {
				out.Sketches[t.tree.ID] = t.Sketch
			}
		}
	}
	return out, nil
}

func (f *input) checkUnchanged() error {
	if f.info == nil {
		return nil
	}
	now, err := os.Stat(f.Where)
	if err != nil || !os.SameFile(now, f.info) || now.Size() != f.info.Size() || !now.ModTime().Equal(f.info.ModTime()) {
		return changed(f.Where)
	}
	return nil
}

func changed(path string) error {
	return fault.WithHint(fmt.Errorf("%s changed while it was being read", path), "wait until it has been written, then run the command again")
}

// A reader is what one goroutine reuses from file to file.
type reader struct {
	buffered *bufio.Reader
	cutter   *chunkers.Chunker
}

type fileScan struct {
	*input
	*reader
	ctx      context.Context
	feed     work.Feed[Piece]
	visit    Visitor
	lenient  bool
	fewCores bool

	turn    turn // of the last piece
	hash    hash.Hash
	offset  int64
	layout  []*merkle.Piece // pointers, since workers fill them in while this grows
	tensors []*Tensor
	sum     merkle.ID
}

func (f *fileScan) run() error {
	if f.hashed != nil {
		f.takeHashed()
		return nil
	}
	file, err := f.Open(f.ctx)
	if err != nil {
		return err
	}
	defer file.Close()
	if f.buffered == nil {
		f.buffered = bufio.NewReaderSize(nil, 32<<10)
		f.cutter, err = newChunker()
		if err != nil {
			return err
		}
	}
	f.buffered.Reset(file)
	f.hash = merkle.NewHash()
	for _, t := range f.Tensors {
		if err := f.otherBytes(t.Offset - f.offset); err != nil {
			return err
		}
		if err := f.tensor(t); err != nil {
			return err
		}
	}
	if err := f.otherBytes(f.Size - f.offset); err != nil {
		return err
	}
	f.hash.Sum(f.sum[:0])
	switch _, err := f.buffered.ReadByte(); {
	case errors.Is(err, io.EOF), f.lenient:
		return nil
	case err == nil:
		return changed(f.Where)
	default:
		return f.readError(err)
	}
}

func (f *fileScan) readError(err error) error {
	switch {
	case f.info == nil:
		return fmt.Errorf("read %s: %w", f.Where, err)
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return changed(f.Where)
	}
	return unreadable(f.Where, err)
}

// emit queues the next piece of the file, whose bytes and type fill provides.
func (f *fileScan) emit(slot *merkle.Chunk, fill func(*Piece) error) error {
	return f.feed.Next(func(p *Piece) error {
		*p = Piece{Chunk: codec.Chunk{Data: p.Data}, File: f.Name, Offset: f.offset, path: f.Where, slot: slot}
		if f.visit.InOrder != nil {
			f.turn = turn{f.ctx, f.turn.done, make(chan struct{})}
			p.turn = f.turn
		}
		if err := fill(p); err != nil {
			return err
		}
		f.hashPiece(p)
		f.offset += int64(len(p.Data))
		return nil
	})
}

// hashPiece adds a piece to the file's SHA-256. With few cores it finds the piece's
// ID in the same pass. With many, this serial step sets the pace, so the workers do that.
func (f *fileScan) hashPiece(p *Piece) {
	if !f.fewCores {
		f.hash.Write(p.Data)
		return
	}
	own := merkle.NewHash()
	tandem.Advance(&tandem.Lane{Hash: f.hash, Rest: p.Data}, &tandem.Lane{Hash: own, Rest: p.Data})
	own.Sum(p.ID[:0])
}

func (f *fileScan) tensor(c container.Tensor) error {
	cut := int64(merkle.ChunkSize(c.Shape, c.Size))
	tree := &merkle.Tensor{DType: c.DType, Shape: c.Shape, Size: c.Size, Chunks: make([]merkle.Chunk, (c.Size+cut-1)/cut)}
	t := &Tensor{Set: f.Set, Name: c.Names[0], Label: sketch.LabelOf(c.Names[0], c.DType, c.Shape), tree: tree}
	f.layout, f.tensors = append(f.layout, &merkle.Piece{Tensor: tree}), append(f.tensors, t)
	for i := range tree.Chunks {
		err := f.emit(&tree.Chunks[i], func(p *Piece) error {
			p.Tensor, p.Index, p.Type = t, i, codec.TypeOf(c.DType)
			p.Data = work.Sized(p.Data, int(min(cut, c.Size-int64(i)*cut)))
			if _, err := io.ReadFull(f.buffered, p.Data); err != nil {
				return f.readError(err)
			}
			if i == 0 {
				t.Sketch = sketch.New(t.Label, p.Chunk)
				if f.visit.Tensor != nil {
					f.visit.Tensor(t)
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// otherBytes cuts the next n bytes by content.
func (f *fileScan) otherBytes(n int64) error {
	f.cutter.Reset(io.LimitReader(f.buffered, n))
	for end := f.offset + n; f.offset < end; {
		data, err := f.cutter.Next()
		if len(data) == 0 {
			return f.readError(err)
		}
		piece := &merkle.Piece{}
		f.layout = append(f.layout, piece)
		err = f.emit(&piece.Chunk, func(p *Piece) error {
			p.Data = append(p.Data[:0], data...)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
