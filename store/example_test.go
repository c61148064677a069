package store_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"mstore/store"
)

// exampleFolder returns a temporary folder, in which model/ holds a tiny model.
func exampleFolder() string {
	const header = `{"w":{"dtype":"U8","shape":[4],"data_offsets":[0,4]}}`
	dir, err := os.MkdirTemp("", "example")
	if err == nil {
		err = os.Mkdir(filepath.Join(dir, "model"), 0o777)
	}
	if err == nil {
		err = os.WriteFile(filepath.Join(dir, "model", "m.safetensors"), []byte("\x35\x00\x00\x00\x00\x00\x00\x00"+header+"abcd"), 0o666)
	}
	if err != nil {
		log.Fatal(err)
	}
	return dir
}

// Store a folder, and write it out again.
func Example() {
	ctx, dir := context.Background(), exampleFolder()
	defer os.RemoveAll(dir)

	s, err := store.Open(ctx, filepath.Join(dir, "store"))
	if err != nil {
		log.Fatal(err)
	}
	defer s.Close()
	added, err := s.Add(ctx, filepath.Join(dir, "model"), "tiny:v1", store.AddOptions{Message: "the first"})
	if err != nil {
		log.Fatal(err)
	}
	v, err := s.Version(ctx, "tiny:v1")
	if err != nil {
		log.Fatal(err)
	}
	written, err := v.Checkout(filepath.Join(dir, "restored"), store.CheckoutOptions{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(added.Root.Short(), v.Message, written)
	// Output: 4956a7db1d8c the first 65
}

// Write a manifest, and later find what has changed.
func ExampleVerifyFiles() {
	ctx, dir := context.Background(), exampleFolder()
	defer os.RemoveAll(dir)
	model, manifest := filepath.Join(dir, "model"), filepath.Join(dir, "manifest.json")

	doc, err := store.Attest(ctx, model, store.AttestOptions{})
	if err == nil {
		err = os.WriteFile(manifest, doc.Data, 0o666)
	}
	if err == nil {
		err = os.Truncate(filepath.Join(model, "m.safetensors"), 63)
	}
	if err != nil {
		log.Fatal(err)
	}
	verdict, err := store.VerifyFiles(ctx, model, store.Expected{Manifest: manifest}, store.ReadOptions{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(verdict.OK, verdict.Problems[0].Reason, "-", verdict.Problems[1].Tensor)
	// Output: false changed: it has 63 bytes instead of 65 - w
}

// Publish a version as tar parts, and check them as a downloader would.
func ExampleVersion_Release() {
	ctx, dir := context.Background(), exampleFolder()
	defer os.RemoveAll(dir)
	s, err := store.Open(ctx, filepath.Join(dir, "store"))
	if err != nil {
		log.Fatal(err)
	}
	defer s.Close()
	if _, err := s.Add(ctx, filepath.Join(dir, "model"), "org/tiny", store.AddOptions{}); err != nil {
		log.Fatal(err)
	}
	v, err := s.Version(ctx, "org/tiny")
	if err != nil {
		log.Fatal(err)
	}

	assets, err := v.Release(filepath.Join(dir, "dist"), store.ReleaseOptions{})
	if err != nil {
		log.Fatal(err)
	}
	verdict, _, err := store.VerifyRelease(ctx, filepath.Join(dir, "dist"), store.VerifyReleaseOptions{Root: &v.Root})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(assets[0].Name, assets[1].Name, assets[2].Name, verdict.OK)
	// Output: org--tiny.tar.part-00 RELEASE_MANIFEST.json SHA256SUMS true
}
