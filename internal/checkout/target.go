// Package checkout writes a version's files into a folder.
package checkout

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/repo"
	"mstore/internal/scan"
	"mstore/merkle"
)

// WriteOptions say how a version is written into a folder.
type WriteOptions struct {
	scan.Filter
	Executables []string
	Force       bool // replace and remove what cannot be brought back
	Atomic      bool // make the path a link, switched once to a complete sibling folder
	Keep        int  // with Atomic, how many siblings remain, the new one included; 0 means 2
	Resumable   bool // keep unfinished files for a rerun
	Progress    work.Progress

	// Model, Remote and Store say where the version comes from, as in an Origin.
	Model  string
	Remote merkle.ID
	Store  string
	// CheckFiles returns a status for each query. If it is nil, no file can be brought back.
	CheckFiles func([]Query) ([]repo.FileStatus, error)
	// Known has the files in the folder that were just hashed, by path.
	Known map[string]Hashed
	// ChunksOf, if set, returns the chunks of a file with this SHA-256, or none. Fill then copies what it can from the folder's files.
	ChunksOf func(sum merkle.ID) []merkle.Chunk
}

// A Target is a folder that is receiving a version. It never writes into an
// existing file, which a server may have mapped, but beside it, and renames.
type Target struct {
	ctx     context.Context
	opts    WriteOptions
	origin  Origin
	dir     string
	link    string // with Atomic, what will point to dir
	created bool
	root    *os.Root
	record  *folderRecord

	names       *diskNames
	spellings   map[nameKey]string // of the outputs and their folders
	filteredOut map[nameKey]bool   // the version's other files

	outputs    []*output
	plan       *plan
	wanted     []merkle.Chunk
	placements map[merkle.ID]*placement
	notes      []string
	finished   bool
}

// An output is one of the version's files that the folder is to have.
type output struct {
	*merkle.File
	partial string // the file that its chunks go into; empty if the folder had it from the start
}

// OpenTarget checks that v can be written into dir without loss, and prepares
// to. The caller puts every wanted chunk, then calls Finish, and always Close.
func OpenTarget(ctx context.Context, dir string, v *merkle.Version, opts WriteOptions) (*Target, error) {
	files, err := opts.Apply(v.Files)
	if err != nil {
		return nil, err
	}
	t := &Target{ctx: ctx, opts: opts, origin: Origin{opts.Model, v.Root, opts.Remote, opts.Store}, placements: map[merkle.ID]*placement{}}
	for i := range files {
		t.outputs = append(t.outputs, &output{File: &files[i]})
	}
	if t.dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	if opts.Atomic {
		if err := checkSwitchable(t.dir); err != nil {
			return nil, err
		}
		t.link, t.dir, t.opts.Known = t.dir, sibling(t.dir, v.Root, opts.Filter), nil
	}
	if err := t.open(); err != nil {
		return nil, err
	}
	if err := t.prepare(v); err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

func (t *Target) open() (err error) {
	_, err = os.Lstat(t.dir)
	t.created = err != nil
	if err := os.MkdirAll(t.dir, 0o777); err != nil {
		return fault.WithHint(err, "name a folder that you may write to")
	}
	// One folder has one record, by whatever links it is reached.
	resolved, err := filepath.EvalSymlinks(t.dir)
	if err != nil {
		return err
	}
	if t.record, err = openRecord(resolved); err != nil {
		return err
	}
	if t.root, err = os.OpenRoot(t.dir); err != nil {
		t.record.close()
		return err
	}
	t.names = newDiskNames(t.root)
	return nil
}

// prepare makes every check that can be made before a chunk is fetched.
func (t *Target) prepare(v *merkle.Version) (err error) {
	if t.opts.Atomic {
		if err := t.checkLinksWork(); err != nil {
			return err
		}
	}
	paths := make([]string, len(t.outputs))
	for i, out := range t.outputs {
		paths[i] = out.Path
	}
	if t.spellings, err = t.names.spellings(paths); err != nil {
		return err
	}
	t.filteredOut = map[nameKey]bool{}
	for _, f := range v.Files {
		if !t.opts.Selects(f.Path) {
			t.filteredOut[t.names.key(f.Path)] = true
		}
	}
	if t.plan, err = t.makePlan(t.opts.Known); err != nil {
		return err
	}
	if err := t.checkLosses(); err != nil {
		return err
	}
	return t.createPartials()
}

func (t *Target) writeError(out *output, err error) error {
	return fmt.Errorf("write %s: %w", filepath.Join(t.dir, out.Path), cause(err))
}

// Close removes unfinished files, unless they are to be resumed.
func (t *Target) Close() {
	if t.finished || !t.opts.Resumable {
		for name := range t.record.Partials {
			if scan.IsPartial(name) {
				_ = t.root.Remove(name)
			}
		}
		clear(t.record.Partials)
	}
	t.record.close()
	_ = t.root.Close()
	if t.created && !t.finished {
		_ = os.Remove(t.dir) // only if it is empty
	}
}
