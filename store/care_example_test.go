package store_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"mstore/store"
)

// Keep the last two checkpoints and the best one, free the rest, and check what is left.
func ExampleStore_Prune() {
	ctx := context.Background()
	check := func(err error) {
		if err != nil {
			log.Panic(err)
		}
	}
	dir, err := os.MkdirTemp("", "example")
	check(err)
	defer os.RemoveAll(dir)
	s, err := store.Open(ctx, filepath.Join(dir, "store"))
	check(err)
	defer s.Close()
	for step, loss := range []string{"2.0", "1.1", "1.4", "1.3", "1.2"} {
		file := filepath.Join(dir, "checkpoint")
		check(os.WriteFile(file, fmt.Append(nil, step), 0o666))
		_, err := s.Add(ctx, file, fmt.Sprint("run:", step), store.AddOptions{Labels: map[string]string{"loss": loss}})
		check(err)
	}

	removed, err := s.Prune(ctx, "run", store.PruneOptions{KeepLast: 2, KeepBest: []string{"loss:min"}})
	check(err)
	for _, v := range removed.Versions {
		fmt.Println("removed", v.Ref)
	}
	_, err = s.GC(ctx, store.GCOptions{})
	check(err)
	usage, err := s.Usage(ctx, "")
	check(err)
	verdict, err := s.Verify(ctx, "", store.VerifyOptions{})
	check(err)
	fmt.Println(len(usage.Models[0].Versions), "versions,", usage.GarbageBytes, "bytes of garbage, sound:", verdict.OK)
	// Output:
	// removed run:0
	// removed run:2
	// 3 versions, 0 bytes of garbage, sound: true
}
