package catalog

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"maps"
	"regexp"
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

// Notes are the part of an About that a log entry can replace.
type Notes struct {
	Created time.Time         `json:"created"`
	Message string            `json:"message,omitempty"`
	Labels  map[string]string `json:"labels,omitempty"`
}

// Notes returns a copy of a's notes.
func (a *About) Notes() *Notes { return &Notes{a.Created, a.Message, maps.Clone(a.Labels)} }

// Equal reports whether both say the same, or both are nil.
func (n *Notes) Equal(other *Notes) bool {
	if n == nil || other == nil {
		return n == other
	}
	return n.Created.Equal(other.Created) && n.Message == other.Message && maps.Equal(n.Labels, other.Labels)
}

// size returns about what the notes take in memory.
func (n *Notes) size() int {
	if n == nil {
		return 0
	}
	size := 400 + len(n.Message)
	for key, value := range n.Labels {
		size += 32 + len(key) + len(value)
	}
	return size
}

// A Listing is what an edit was to say about one version.
type Listing struct {
	Version
	Tags []string `json:"tags,omitempty"`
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
	Listing   *Listing `json:"listing,omitempty"` // if that entry was an edit. EntryTags are then those of the first add.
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

var recordName = regexp.MustCompile(`(?i)^([0-9a-f]{64}\.[0-9a-f]{16}\.)([a-z2-7]{8})(\.mended)?$`)

// ListRecords returns the files in RecordDir, mended ones too. It leaves out what other programs have
// put there, and gives each name the case that it was written in, which some disks change.
func (c *Catalog) ListRecords(ctx context.Context) ([]string, error) {
	sizes, err := c.RecordSizes(ctx)
	return slices.Sorted(maps.Keys(sizes)), err
}

// RecordSizes is [Catalog.ListRecords] with the size of each file.
func (c *Catalog) RecordSizes(ctx context.Context) (map[string]int64, error) {
	infos, err := c.backend.List(ctx, RecordDir)
	files := make(map[string]int64, len(infos))
	for _, info := range infos {
		if parts := recordName.FindStringSubmatch(info.Name); parts != nil && !info.Dir {
			files[strings.ToLower(parts[1])+strings.ToUpper(parts[2])+strings.ToLower(parts[3])] = info.Size
		}
	}
	return files, err
}

// RecordOwner returns the writer that a record's file name gives.
func RecordOwner(file string) string {
	_, rest, _ := strings.Cut(file, ".")
	owner, _, _ := strings.Cut(rest, ".")
	return owner
}

// Record reads the record of a version, with any notes that the log has put in place of its own.
func (c *Catalog) Record(ctx context.Context, v *Version) (*Record, error) {
	r, err := backend.ReadSealed[Record](ctx, c.backend, RecordDir+"/"+v.Record)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fault.Repairable("the record of version %s is missing", v.Root.Short())
	}
	if v.Notes != nil {
		r.Created, r.Message, r.Labels = v.Notes.Created, v.Notes.Message, maps.Clone(v.Notes.Labels)
	}
	return &r, err
}
