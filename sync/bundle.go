package sync

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"mstore/internal/chunk"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/parts"
	"mstore/internal/repo/backend"
	"mstore/merkle"
)

// A bundle is what a push would send, written down: for each version a run of
// its chunks, then a run with its commit. docs/protocol.md specifies it.
const (
	bundleIndex  = "bundle.json"
	defaultSplit = 4_000_000_000 // fits FAT32
	minSplit     = 1000
)

// bundle is the content of bundleIndex. It is written last, so a bundle that has one is whole.
type bundle struct {
	Format   int           `json:"mstore_bundle"` // the oldest store format that may hold its contents
	Versions []bundledRoot `json:"versions"`
	Since    []bundledRoot `json:"since,omitempty"`
	Parts    []parts.Part  `json:"parts"`
}

type bundledRoot struct {
	Ref  string    `json:"ref"`
	Root merkle.ID `json:"root"`
}

func (b *bundle) size() (size int64) {
	for _, part := range b.Parts {
		size += part.Size
	}
	return size
}

func readBundle(dir string) (*bundle, error) {
	path := filepath.Join(dir, bundleIndex)
	data, err := backend.NewFolder(dir).ReadAll(context.Background(), bundleIndex)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fault.WithHint(fmt.Errorf("%s is missing", path), "name the folder that `mstore save` wrote, with all its files")
	} else if err != nil {
		return nil, err
	}
	var b bundle
	err = json.Unmarshal(data, &b) // a value of the wrong type does not keep it from reading the others
	if b.Format > chunk.Format {
		return nil, fault.TooNew("%s has format %d, and this mstore reads formats up to %d", path, b.Format, chunk.Format)
	}
	if err != nil || b.Format < firstFormat || len(b.Versions) == 0 {
		return nil, fault.WithHint(fault.Errorf(fault.ErrCorrupt, "%s is damaged", path), "copy it again from where it was made")
	}
	return &b, nil
}
