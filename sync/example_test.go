package sync_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"mstore/internal/testkit/modeltest"
	"mstore/store"
	"mstore/sync"
)

// A fine-tune crosses as a delta against the base that the remote holds.
func ExampleRemote_Push() {
	ctx := context.Background()
	dir, _ := os.MkdirTemp("", "example")
	defer os.RemoveAll(dir)
	base := modeltest.New(1, 2, 256)

	here, err := store.Open(ctx, filepath.Join(dir, "here"))
	if err != nil {
		log.Fatal(err)
	}
	defer here.Close()
	remote, err := sync.Open(filepath.Join(dir, "there"), sync.RemoteOptions{})
	if err != nil {
		log.Fatal(err)
	}
	defer remote.Close()

	for i, model := range []modeltest.Model{base, base.Tune(1, 2e-4)} {
		ref, files := fmt.Sprint("demo:v", i), filepath.Join(dir, "files")
		if err := model.Save(files, "BF16"); err != nil {
			log.Fatal(err)
		}
		if _, err := here.Add(ctx, files, ref, store.AddOptions{}); err != nil {
			log.Fatal(err)
		}
		v, err := here.Version(ctx, ref)
		if err != nil {
			log.Fatal(err)
		}
		report, err := remote.Push(ctx, v, sync.PushOptions{})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%s: as deltas %d kB, as new %d kB\n", ref, report.DeltaBytes/1000, report.NewBytes/1000)
	}
	// Output:
	// demo:v0: as deltas 0 kB, as new 1051 kB
	// demo:v1: as deltas 1050 kB, as new 0 kB
}
