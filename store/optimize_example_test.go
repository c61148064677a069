package store_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"mstore/store"
)

// Ask what optimizing a model would save. One that has no relatives gains nothing.
func ExampleStore_Optimize() {
	ctx, dir := context.Background(), exampleFolder()
	defer os.RemoveAll(dir)

	s, err := store.Open(ctx, filepath.Join(dir, "store"))
	if err != nil {
		log.Fatal(err)
	}
	defer s.Close()
	if _, err := s.Add(ctx, filepath.Join(dir, "model"), "tiny", store.AddOptions{}); err != nil {
		log.Fatal(err)
	}
	o, err := s.Optimize(ctx, store.OptimizeOptions{Names: []string{"tiny"}, DryRun: true})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(o.FreedBytes, "bytes to gain")
	// Output: 0 bytes to gain
}
