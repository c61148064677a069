package catalog

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"mstore/internal/lib/fault"
	"mstore/internal/repo/backend"
	"mstore/internal/repo/pack"
	"mstore/merkle"
)

// RecordDir is the backend folder that holds version records.
const RecordDir = "versions"

// maxNotes bounds a version's message and labels together.
const maxNotes = 1 << 20

// About is what a version carries beside its tree, from store to store.
type About struct {
	Created     time.Time         `json:"created"`
	Message     string            `json:"message,omitempty"`
	Labels      map[string]string `json:"labels,omitempty"`
	Executables []string          `json:"executables,omitempty"` // paths
}

// Check refuses notes that are too large, or that would not survive JSON.
func (a *About) Check() error {
	size, valid := len(a.Message), utf8.ValidString(a.Message)
	for key, value := range a.Labels {
		size += len(key) + len(value)
		valid = valid && key != "" && utf8.ValidString(key) && utf8.ValidString(value)
	}
	if size > maxNotes || !valid {
		return fault.Errorf(fault.ErrUsage, "a message and labels must be UTF-8, %d bytes at most, and every label needs a key", maxNotes)
	}
	return nil
}

// Update returns a with whatever newer says, and whether that changed anything.
func (a About) Update(newer About) (About, bool) {
	merged := a
	if newer.Message != "" {
		merged.Message = newer.Message
	}
	merged.Labels = map[string]string{}
	maps.Copy(merged.Labels, a.Labels)
	maps.Copy(merged.Labels, newer.Labels)
	merged.Executables = newer.Executables
	return merged, merged.Message != a.Message || !maps.Equal(merged.Labels, a.Labels) || !slices.Equal(merged.Executables, a.Executables)
}

// A Record describes one version of one model.
type Record struct {
	Root merkle.ID `json:"root"`
	Size int64     `json:"size"` // of its files
	About
	// What the log entry was to say, so that repair can write it again.
	Name      string   `json:"name,omitempty"`
	Entry     int      `json:"entry,omitempty"`
	EntryTags []string `json:"tags,omitempty"`
	// These packs, with their sizes, held all that the version needed when the
	// record was written. They are a hint: gc moves data without rewriting records.
	Packs     map[pack.Name]int64 `json:"packs"`                // its own nodes and chunks
	BasePacks map[pack.Name]int64 `json:"base_packs,omitempty"` // only what its chunks are coded against
}

// PutRecord publishes a record, and returns the file name for a log entry to cite.
func (c *Catalog) PutRecord(ctx context.Context, owner pack.Owner, r *Record) (string, error) {
	file := r.Root.String() + "." + owner.String() + "." + rand.Text()[:8]
	return file, backend.PutSealed(ctx, c.backend, RecordDir+"/"+file, r)
}

// ParseRecordName returns the root and the writer that a record's file name gives, and whether it is one.
func ParseRecordName(file string) (root merkle.ID, owner string, ok bool) {
	parts := strings.Split(file, ".")
	root, err := merkle.ParseID(parts[0])
	if err != nil || len(parts) < 2 || strings.HasSuffix(file, backend.MendedSuffix) {
		return root, "", false
	}
	return root, parts[1], true
}

// Record reads the record of a version.
func (c *Catalog) Record(ctx context.Context, v *Version) (*Record, error) {
	r, err := backend.ReadSealed[Record](ctx, c.backend, RecordDir+"/"+v.Record)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fault.Repairable("the record of version %s is missing", v.Root.Short())
	}
	return &r, err
}
