package store_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"mstore/store"
)

func ExampleStore_Import() {
	ctx := context.Background()
	s, err := store.Open(ctx, "models")
	if err != nil {
		log.Fatal(err)
	}
	defer s.Close()
	opts := store.ImportOptions{Token: os.Getenv("HF_TOKEN")}
	opts.Filter.Include = []string{"*.safetensors", "*.json"}
	imported, err := s.Import(ctx, "hf://HuggingFaceTB/SmolLM2-135M", "smol:base", opts)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(imported.Root, "from commit", imported.Commit)
}
