package mount

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"mstore/internal/repo"
	"mstore/internal/repo/backend"
	"mstore/internal/testkit/modeltest"
	"mstore/merkle"
)

// tensorsOf returns the layout of a file with count tensors, each of some chunks of 1 MiB.
func tensorsOf(count, chunks int) *layout {
	l := &layout{}
	for range count {
		for range chunks {
			l.chunks, l.ends = append(l.chunks, merkle.Chunk{Size: 1 << 20}), append(l.ends, l.size()+1<<20)
		}
		l.tensorEnds = append(l.tensorEnds, l.size())
	}
	return l
}

func TestReadAheadGoesByTensors(t *testing.T) {
	const window = 64 << 20 // as on 16 cores
	type stretch struct{ start, end int64 }
	for name, c := range map[string]struct {
		*layout
		reads []stretch // take turns
		want  int       // chunks, beyond those that are read
	}{
		"a page":                      {tensorsOf(4, 100), []stretch{{50 << 20, 50<<20 + kernelRead}}, 0},
		"one tensor, and a bit more":  {tensorsOf(4, 100), []stretch{{100<<20 - kernelRead, 200<<20 + 2*kernelRead}}, 0},
		"the start of a tensor":       {tensorsOf(4, 100), []stretch{{0, 4 << 20}}, 8},
		"the start of two at once":    {tensorsOf(4, 100), []stretch{{0, 4 << 20}, {200 << 20, 204 << 20}}, 16},
		"large tensors, one by one":   {tensorsOf(4, 100), []stretch{{0, 300 << 20}}, 64},
		"small tensors, one by one":   {tensorsOf(400, 1), []stretch{{0, 200 << 20}}, 64},
		"all, which ends at the last": {tensorsOf(4, 100), []stretch{{0, 400 << 20}}, 0},
	} {
		var a readAhead
		ahead := 0
		for at := int64(0); at < c.reads[0].end-c.reads[0].start; at += kernelRead {
			for _, s := range c.reads {
				ahead += len(a.after(c.layout, s.start+at, s.start+at+kernelRead, window))
			}
		}
		for _, s := range c.reads { // those on the way count only if they were asked for in time
			ahead -= indexAt(c.ends, s.end-1) - indexAt(c.ends, s.start)
		}
		if ahead > c.want || ahead < c.want-3 {
			t.Errorf("%s: %d chunks ahead, want %d", name, ahead, c.want)
		}
	}
}

func TestReadAheadFollowsHops(t *testing.T) {
	var a readAhead
	l := tensorsOf(100, 10)
	for i, border := range l.tensorEnds[:99] {
		if chunk := indexAt(l.ends, border); i > 0 && a.asked[chunk] != (i > minHops+1) {
			t.Errorf("the start of tensor %d was decoded ahead: %v", i+1, a.asked[chunk])
		}
		a.after(l, border-readAround, border+readAround, 8<<20)
	}
	for i, asked := range a.asked {
		if asked && i%10 != 0 && i%10 != 9 {
			t.Errorf("chunk %d is at no tensor's border", i)
		}
	}
}

type countingBackend struct {
	backend.Backend
	read atomic.Int64
}

func (b *countingBackend) ReadAt(ctx context.Context, name string, p []byte, offset int64) error {
	b.read.Add(int64(len(p)))
	return b.Backend.ReadAt(ctx, name, p, offset)
}

// countPackBytes starts a new tree, and counts the bytes that it reads from packs.
func (r *rig) countPackBytes() *atomic.Int64 {
	b := &countingBackend{Backend: backend.NewFolder(r.location)}
	counted, err := repo.OpenBackend(r.Context(), r.location, b)
	r.check(err)
	r.Cleanup(func() { _ = counted.Close() })
	r.useRepo(counted, DefaultCache)
	return &b.read
}

// A tensorReader is one way to read a range of a file in the rig's tree.
type tensorReader struct {
	name  string
	exact bool // unlike the kernel, it reads no byte beyond the range
	read  func(path string, start, end int64) []byte
}

// readOneTensor stores a model in several forms, and reads a matrix from the middle of each with each reader.
// It demands that only the matrix is decoded, and the chunk on each side if the reader touches those.
func readOneTensor(r *rig, readers ...tensorReader) {
	const layers, rows = 5, 4096
	source := modeltest.New(3, layers, rows)[1:].Rounded()
	var sourceBytes int64
	for _, form := range []struct {
		name, dir string
		derived   bool
		spill     float64 // how many matrices' worth is read with the neighbours, which if transposed need all of theirs
	}{
		{"source", source.Dir(r), false, 1.5},
		{"tuned", source.Tune(4, 2e-4).Dir(r), false, 1.5},
		{"q8", source.QuantisedDir(r, modeltest.Q8), true, 1.5},
		{"int8", source.QuantisedDir(r, modeltest.Int8), true, 1.5},
		{"transposed", source.Transposed().Dir(r), true, 3},
	} {
		own := r.add(form.dir, "m:"+form.name).StoredBytes
		if form.derived && own > sourceBytes/20 {
			r.Fatalf("%s takes %d bytes, so it is no derived copy", form.name, own)
		}
		share := float64(sourceBytes+own) / layers
		if sourceBytes == 0 {
			sourceBytes = own
		}
		names, _ := filepath.Glob(filepath.Join(form.dir, "model.*"))
		want, err := os.ReadFile(names[0])
		r.check(err)
		path := "m/" + form.name + "/" + filepath.Base(names[0])
		f := r.open(path)
		f.close()
		var start, end int64
		for i := 0; end < f.size()/2 || end-start < 1<<20; i++ {
			start, end = startOf(f.tensorEnds, i), f.tensorEnds[i]
		}
		for _, reader := range readers {
			stored := r.countPackBytes()
			if !bytes.Equal(reader.read(path, start, end), want[start:end]) {
				r.Errorf("%s, %s: wrong bytes", form.name, reader.name)
			}
			maxDecoded, maxRead := end-start, 1.0
			if !reader.exact {
				maxDecoded, maxRead = maxDecoded+int64(2*f.chunks[indexAt(f.ends, start)].Size)+64<<10, form.spill
			}
			decoded := r.decoded()
			read := float64(stored.Load()) / share
			r.Logf("%s, %s: a tensor of %d bytes decoded %d, and read %.2f times its share of the packs", form.name, reader.name, end-start, decoded, read)
			if decoded > maxDecoded || read > 1.03*maxRead {
				r.Errorf("%s, %s: want at most %d and %.1f", form.name, reader.name, maxDecoded, maxRead)
			}
		}
	}
}

func TestOneTensorDecodesLittleMore(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	with := func(before, after int64) func(string, int64, int64) []byte {
		return func(path string, start, end int64) []byte {
			f := r.open(path)
			defer f.close()
			data, err := readRange(f, start-before, end+after)
			r.check(err)
			return data[before:][:end-start]
		}
	}
	readOneTensor(r, tensorReader{"exactly", true, with(0, 0)}, tensorReader{"with the kernel's margins", false, with(kernelRead/2, 2*kernelRead)})
}
