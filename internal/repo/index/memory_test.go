package index

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"testing"
)

// TestMemoryMatchesBolt makes the same random changes to both, and fails some transactions.
func TestMemoryMatchesBolt(t *testing.T) {
	onDisk, inMemory := NewScratch(filepath.Join(t.TempDir(), "index.db")), &Index{memory: newMemoryTx()}
	defer onDisk.Close()
	for seed := range uint64(100) {
		want, got := changeAndScan(t, onDisk, seed), changeAndScan(t, inMemory, seed)
		if got != want {
			t.Fatalf("seed %d: bbolt has\n%s\nand memory has\n%s", seed, want, got)
		}
	}
}

func changeAndScan(t *testing.T, x *Index, seed uint64) (seen string) {
	rng := rand.New(rand.NewPCG(seed, 0))
	key := func() []byte { return []byte{byte(rng.IntN(60))} }
	errUndone := errors.New("undone")
	err := x.update(func(t *tx) error {
		_, err := t.bands.writer.NextSequence()
		for range rng.IntN(10) {
			err = errors.Join(err, t.bands.put([]item{{key(), key()}}), t.bands.delete([][]byte{key()}))
		}
		if err == nil && rng.IntN(5) == 0 {
			return errUndone
		}
		return err
	})
	if err != nil && !errors.Is(err, errUndone) {
		t.Fatal(err)
	}
	err = x.view(func(t *tx) error {
		seen = fmt.Sprint(t.bands.sequence)
		for _, step := range []int{1, -1} {
			t.bands.scan(key(), step, func(key, value []byte) bool {
				seen += fmt.Sprintf(" %x=%x", key, value)
				return true
			})
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return seen
}
