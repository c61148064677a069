package index

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"sync"
	"testing"

	"mstore/internal/chunk"
	"mstore/internal/repo/pack"
	"mstore/merkle"
)

var (
	chunkKey = pack.Key{Kind: pack.Chunk, ID: merkle.ID{1}}
	nodeKey  = pack.Key{Kind: pack.Node, ID: merkle.ID{1}}
)

// contents returns pack n, whose chunk lies n deep.
func contents(n byte) Contents {
	name := pack.Name{n}
	delta := pack.Entry{Key: chunkKey, Offset: 8, Stored: 100, CRC: 7, Coding: chunk.Coding{Size: 200, Depth: n, Needs: []merkle.ID{{2}}}}
	node := pack.Entry{Key: nodeKey, Offset: 108, Stored: 10}
	return Contents{Name: name, Size: 500, Copies: []Copy{{name, delta, nil, 108}, {name, node, []byte("node bytes"), 108}}}
}

func filled(t testing.TB) *Index {
	x := NewScratch(filepath.Join(t.TempDir(), "index.db"))
	t.Cleanup(x.Close)
	if err := x.Add([]Contents{contents(3), contents(1), contents(2)}); err != nil {
		t.Fatal(err)
	}
	return x
}

func TestCopies(t *testing.T) {
	x := filled(t)
	if err := errors.Join(x.Add([]Contents{contents(1)}), x.Drop([]pack.Name{{2}})); err != nil {
		t.Fatal(err)
	}
	if got, err := x.Copies(chunkKey); err != nil || !reflect.DeepEqual(got, []Copy{contents(1).Copies[0], contents(3).Copies[0]}) {
		t.Errorf("got %+v, %v", got, err)
	}
	if got, err := x.Remembered([]pack.Name{{2}, {3}}); err != nil || !reflect.DeepEqual(got, []Contents{contents(3)}) {
		t.Errorf("remembered %+v, %v", got, err)
	}
}

func TestLargeAddsLeaveFewFreePages(t *testing.T) {
	x := filled(t)
	packs := make([]Contents, 2)
	for n := range packs {
		p := Contents{Name: pack.Name{9, byte(n)}, Size: 1 << 30}
		for i := range 3*copiesPerStep + n {
			data := fmt.Appendf(nil, "%d %*d", n, os.Getpagesize()/3, i)
			p.Copies = append(p.Copies, Copy{Pack: p.Name, Entry: pack.Entry{Key: pack.Key{Kind: pack.Node, ID: merkle.Sum(data)}}, Data: data})
		}
		packs[n] = p
		if err := x.Add([]Contents{p}); err != nil {
			t.Fatal(err)
		}
	}
	for _, c := range slices.Concat(packs[0].Copies, packs[1].Copies) {
		if got, err := x.Copies(c.Key); err != nil || !reflect.DeepEqual(got, []Copy{c}) {
			t.Fatalf("node %s has %d copies: %v", c.ID, len(got), err)
		}
	}
	x.Close()
	db, _, err := x.open(false)
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	if free := db.Stats().FreePageN; free > copiesPerStep {
		t.Errorf("%d pages are free", free)
	}
}

func TestReplaceIsAllOrNothing(t *testing.T) {
	x, failure := filled(t), errors.New("no")
	for _, c := range []struct {
		err  error
		want int
	}{{failure, 3}, {nil, 1}} {
		err := x.Replace(func(fresh *Index) error { return errors.Join(fresh.Add([]Contents{contents(9)}), c.err) })
		if packs, _ := x.Packs(); !errors.Is(err, c.err) || len(packs) != c.want {
			t.Errorf("got %d packs and %v, want %d", len(packs), err, c.want)
		}
	}
}

// Each Index opens the file by itself, as a process would.
func TestWritersTakeTurns(t *testing.T) {
	x := filled(t)
	var writers sync.WaitGroup
	for i := range byte(6) {
		writers.Go(func() {
			own := NewScratch(x.path)
			defer own.Close()
			_, err := own.Copies(chunkKey)
			if err = errors.Join(err, own.Add([]Contents{contents(10 + i)})); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	if packs, err := x.Packs(); len(packs) != 9 {
		t.Errorf("got %d packs, %v", len(packs), err)
	}
}
