package store_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"mstore/store"
)

// Store a folder, and write it out again.
func Example() {
	ctx, dir := context.Background(), exampleFolder()
	defer os.RemoveAll(dir)

	s, err := store.Open(ctx, filepath.Join(dir, "store"))
	check(err)
	defer s.Close()
	added, err := s.Add(ctx, filepath.Join(dir, "model"), "tiny:v1", store.AddOptions{Message: "the first"})
	check(err)
	v, err := s.Version(ctx, "tiny:v1")
	check(err)
	written, err := v.Checkout(filepath.Join(dir, "restored"), store.CheckoutOptions{})
	check(err)
	fmt.Println(added.Root.Short(), v.Message, written)
	// Output: 4956a7db1d8c the first 65
}

func ExampleStore_Import() {
	ctx := context.Background()
	s, err := store.Open(ctx, "models")
	check(err)
	defer s.Close()
	opts := store.ImportOptions{Token: os.Getenv("HF_TOKEN")}
	opts.Filter.Include = []string{"*.safetensors", "*.json"}
	imported, err := s.Import(ctx, "hf://HuggingFaceTB/SmolLM2-135M", "smol:base", opts)
	check(err)
	fmt.Println(imported.Root, "from commit", imported.Commit)
}

// Keep the last two checkpoints and the best one, free the rest, and check what is left.
func ExampleStore_Prune() {
	ctx := context.Background()
	s, dir, done := exampleStore()
	defer done()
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
	fmt.Println(removed.Kept, "versions,", usage.GarbageBytes, "bytes of garbage, sound:", verdict.OK)
	// Output:
	// removed run:0
	// removed run:2
	// 3 versions, 0 bytes of garbage, sound: true
}

// Ask what optimizing a model would save. One that has no relatives gains nothing.
func ExampleStore_Optimize() {
	s, _, done := exampleStore()
	defer done()

	o, err := s.Optimize(context.Background(), store.OptimizeOptions{Names: []string{"org/tiny"}, DryRun: true})
	check(err)
	fmt.Println(o.FreedBytes, "bytes to gain")
	// Output: 0 bytes to gain
}

// Write a manifest, and later find what has changed.
func ExampleVerifyFiles() {
	ctx, dir := context.Background(), exampleFolder()
	defer os.RemoveAll(dir)
	model, manifest := filepath.Join(dir, "model"), filepath.Join(dir, "manifest.json")

	doc, err := store.Attest(ctx, model, store.AttestOptions{})
	check(err)
	check(os.WriteFile(manifest, doc.Data, 0o666))
	check(os.Truncate(filepath.Join(model, "m.safetensors"), 63))
	verdict, err := store.VerifyFiles(ctx, model, store.Expected{Manifest: manifest}, store.ReadOptions{})
	check(err)
	fmt.Println(verdict.OK, verdict.Problems[0].Reason, "-", verdict.Problems[1].Tensor)
	// Output: false changed: it has 63 bytes instead of 65 - w
}

// Publish a version as tar parts, and check them as a downloader would.
func ExampleVersion_Release() {
	ctx := context.Background()
	s, dir, done := exampleStore()
	defer done()

	v, err := s.Version(ctx, "org/tiny")
	check(err)
	assets, err := v.Release(filepath.Join(dir, "dist"), store.ReleaseOptions{})
	check(err)
	verdict, _, err := store.VerifyRelease(ctx, filepath.Join(dir, "dist"), store.VerifyReleaseOptions{Root: &v.Root})
	check(err)
	fmt.Println(assets[0].Name, assets[1].Name, assets[2].Name, verdict.OK)
	// Output: org--tiny.tar.part-00 RELEASE_MANIFEST.json SHA256SUMS true
}

// exampleFolder returns a temporary folder, in which model/ holds a tiny model.
func exampleFolder() string {
	const header = `{"w":{"dtype":"U8","shape":[4],"data_offsets":[0,4]}}`
	dir, err := os.MkdirTemp("", "example")
	check(err)
	check(os.Mkdir(filepath.Join(dir, "model"), 0o777))
	check(os.WriteFile(filepath.Join(dir, "model", "m.safetensors"), []byte("\x35\x00\x00\x00\x00\x00\x00\x00"+header+"abcd"), 0o666))
	return dir
}

// exampleStore returns a store in such a folder, with the model as org/tiny.
func exampleStore() (s *store.Store, dir string, done func()) {
	ctx, dir := context.Background(), exampleFolder()
	s, err := store.Open(ctx, filepath.Join(dir, "store"))
	check(err)
	_, err = s.Add(ctx, filepath.Join(dir, "model"), "org/tiny", store.AddOptions{})
	check(err)
	return s, dir, func() {
		check(s.Close())
		check(os.RemoveAll(dir))
	}
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
