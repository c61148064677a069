package mount

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"time"

	"mstore/internal/lib/cache"
	"mstore/internal/lib/fault"
	"mstore/internal/repo"
	"mstore/merkle"
)

// tidyEvery is how long a closed file stays claimed. Programs open one file after another, and a claim takes a sync.
const tidyEvery = time.Second

// A tree is a store as files and folders. It is safe for concurrent use.
type tree struct {
	ctx     context.Context
	repo    *repo.Repo
	opts    Options
	started time.Time
	chunks  *chunkCache
	claim   *repo.ReadClaim
	logs    *cache.Cache[string, recentLog] // nil unless the store is distant

	stop   func()
	tidied chan struct{}
}

// An entry is a file or a folder. All that is in a version stays the same for ever.
type entry struct {
	at      string   // its path below the mount point, which outside a version is a model's name or its first part
	version *version // nil outside a version
	path    string   // inside the version, or "" for its top
	file    *repo.File
	mode    fs.FileMode
}

// newTree returns a tree that works until it is closed, whatever becomes of ctx.
func newTree(ctx context.Context, r *repo.Repo, opts Options) *tree {
	t := &tree{repo: r, opts: opts, started: time.Now(), chunks: newChunkCache(opts.Cache), tidied: make(chan struct{})}
	t.ctx, t.stop = context.WithCancel(context.WithoutCancel(ctx))
	t.claim = r.NewReadClaim(t.ctx, func(err error) {
		opts.Note(fmt.Sprintf("open files cannot be claimed in the store, so those of a removed version fail once gc has run: %v", err))
	})
	if r.Distant() {
		t.logs = cache.New[string, recentLog](maxLogs)
	}
	go t.tidy()
	return t
}

func (t *tree) tidy() {
	defer close(t.tidied)
	for {
		select {
		case <-t.ctx.Done():
			return
		case <-time.After(tidyEvery):
			t.chunks.dropRead()
			t.claim.Tidy()
		}
	}
}

// close must follow every other call.
func (t *tree) close() {
	t.stop()
	<-t.tidied
	t.chunks.close()
	t.claim.Close()
}

const folderMode = fs.ModeDir | 0o555

func top() entry { return entry{mode: folderMode} }

// lookup returns what a folder has under a name, or ErrNotFound.
func (t *tree) lookup(dir entry, name string) (entry, error) {
	if dir.version == nil {
		return t.lookupName(dir, name)
	}
	e, err := t.lookupFile(dir, name)
	return e, t.unlessRemoved(dir.version, err)
}

// list returns what a folder has.
func (t *tree) list(dir entry) ([]entry, error) {
	if dir.version == nil {
		return t.listNames(dir)
	}
	entries, err := t.listFiles(dir)
	return entries, t.unlessRemoved(dir.version, err)
}

// unlessRemoved turns the lack of a version's data into ErrNotFound, if that is gc's doing.
func (t *tree) unlessRemoved(v *version, err error) error {
	if !errors.Is(err, fault.ErrCorrupt) {
		return err
	}
	if m, readErr := t.repo.Catalog().Model(t.ctx, v.model); readErr == nil && m.Version(v.Root) == nil {
		return fault.Errorf(fault.ErrNotFound, "%s has been removed, and gc has freed its data", v)
	}
	return err
}

// fail tells the user why something at e cannot be read.
func (t *tree) fail(e entry, err error) {
	what := path.Join(".", e.at)
	if e.version != nil {
		what = fmt.Sprintf("%s (%s)", what, e.version.Root.Short())
	}
	if errors.Is(err, fault.ErrCorrupt) {
		err = fault.WithHint(err, "run `mstore verify`, then `mstore repair`")
	}
	t.opts.Failed(fmt.Errorf("cannot read %s: %w", what, err))
}

func (e entry) name() string { return path.Base(e.at) }

// identity differs between any two entries that differ in content, so the kernel's caches never mix them up.
// A file has one identity under all its version's tags, and so is cached once. A folder may have only one path.
func (e entry) identity() merkle.ID {
	switch {
	case e.version == nil:
		return merkle.Sum([]byte(e.at))
	case e.file == nil:
		return merkle.Sum(fmt.Appendf(nil, "%s\x00%s\x00%s", e.at, e.version.Root, e.version.Record))
	}
	return merkle.Sum(fmt.Appendf(nil, "%s\x00%s\x00%s\x00%s", e.version.model, e.version.Root, e.version.Record, e.path))
}
