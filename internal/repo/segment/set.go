package segment

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"mstore/internal/lib/work"
	"mstore/internal/repo/backend"
)

// Dir is the backend folder that holds segments.
const Dir = "segments"

// downloadsAtOnce is small, since each holds a whole segment in memory.
const downloadsAtOnce = 3

var (
	segmentName = regexp.MustCompile(`^[0-9a-f]{32}$`)
	noticeName  = regexp.MustCompile(`^[0-9a-f]{32}\.stale$`)
)

// A Cache keeps a store's segments in a local folder, so that each is fetched once.
// It is safe for concurrent use, also beside other processes.
type Cache struct {
	backend backend.Backend
	dir     string

	mu   sync.Mutex
	last *Set
}

// NewCache returns the cache in dir for the segments in b.
func NewCache(b backend.Backend, dir string) *Cache {
	return &Cache{backend: b, dir: dir, last: &Set{}}
}

// A Set is the segments that a store had at one time. It never changes.
type Set struct {
	Damaged []string // the paths of the segments that cannot be read
	// Notices are the paths of the files which say that packs may have gone, or come, unknown to the segments.
	Notices []string

	segments []*segment
	files    map[string]located
}

type segment struct {
	name    string
	size    int64
	local   string // the path of its copy
	entries []entry
	flaw    error // errDamaged or errTooNew
}

func (s *segment) path() string { return Dir + "/" + s.name }

type located struct {
	*entry
	in *segment
}

// Has reports whether the set has an excerpt of the file with this path and size.
func (s *Set) Has(path string, size int64) bool {
	found, ok := s.files[path]
	return ok && found.size == size
}

// In yields the name and size of each file in dir that the set has an excerpt of.
func (s *Set) In(dir string) iter.Seq2[string, int64] {
	return func(yield func(string, int64) bool) {
		for path, found := range s.files {
			if name, ok := strings.CutPrefix(path, dir+"/"); ok && !yield(name, found.size) {
				return
			}
		}
	}
}

// Load returns the segments as they are now. Beside a merge it may miss some.
func (c *Cache) Load(ctx context.Context) (*Set, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	const tries = 3
	for try := 1; ; try++ {
		whole, err := c.load(ctx)
		if err != nil {
			return nil, err
		} else if whole || try == tries {
			return c.last, nil
		}
	}
}

// load reports whether every segment that it listed was still there.
func (c *Cache) load(ctx context.Context) (whole bool, err error) {
	infos, err := c.backend.List(ctx, Dir)
	if err != nil {
		return false, err
	}
	known := map[string]*segment{}
	for _, s := range c.last.segments {
		known[s.local] = s
	}
	set := &Set{files: c.last.files}
	for _, info := range infos {
		if noticeName.MatchString(info.Name) && !info.Dir {
			set.Notices = append(set.Notices, Dir+"/"+info.Name)
		} else if segmentName.MatchString(info.Name) && !info.Dir {
			set.segments = append(set.segments, c.newSegment(info.Name, info.Size))
		}
	}
	err = work.EachOn(ctx, downloadsAtOnce, len(set.segments), func(_ *struct{}, i int) (err error) {
		s := set.segments[i]
		if old := known[s.local]; old != nil && (old.flaw != nil || isFile(s.local)) {
			set.segments[i] = old
		} else if err = c.open(ctx, s); errors.Is(err, fs.ErrNotExist) {
			set.segments[i], err = nil, nil
		}
		return err
	})
	if err != nil {
		return false, err
	}
	whole = !slices.Contains(set.segments, nil)
	set.segments = slices.DeleteFunc(set.segments, func(s *segment) bool { return s == nil })
	for _, s := range set.segments {
		if errors.Is(s.flaw, errDamaged) {
			set.Damaged = append(set.Damaged, s.path())
		}
	}
	if !slices.Equal(set.segments, c.last.segments) {
		set.locate()
		c.keepOnly(set)
	}
	c.last = set
	return whole, nil
}

func (c *Cache) newSegment(name string, size int64) *segment {
	return &segment{name: name, size: size, local: filepath.Join(c.dir, fmt.Sprint(name, ".", size))}
}

func isFile(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func (s *Set) locate() {
	s.files = map[string]located{}
	for _, in := range s.segments {
		for i := range in.entries {
			s.files[in.entries[i].path] = located{&in.entries[i], in}
		}
	}
}

// open reads a segment's directory from its local copy, which it makes if there is no sound one.
func (c *Cache) open(ctx context.Context, s *segment) error {
	if f, err := os.Open(s.local); err == nil {
		s.entries, err = readDirectory(f, s.size)
		_ = f.Close() // nothing was written
		if err == nil {
			return nil
		}
	}
	data, err := download(ctx, c.backend, s.path(), s.size)
	if err == nil {
		_, s.entries, err = decode(data)
	}
	if errors.Is(err, errDamaged) || errors.Is(err, errTooNew) {
		s.flaw = err
		return nil
	} else if err != nil {
		return err
	}
	c.keep(s, data)
	return nil
}

func download(ctx context.Context, b backend.Backend, path string, size int64) ([]byte, error) {
	if size > maxSize {
		return nil, errTooNew
	}
	data := make([]byte, size)
	err := b.ReadAt(ctx, path, data, 0)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, fs.ErrNotExist // another has taken its name
	}
	return data, err
}

// keep makes the local copy of a segment if it can. Without one, the files themselves are read.
func (c *Cache) keep(s *segment, data []byte) {
	_ = os.MkdirAll(c.dir, 0o700)
	f, err := os.CreateTemp(c.dir, filepath.Base(s.local)+".*")
	if err != nil {
		return
	}
	defer os.Remove(f.Name())
	_, err = f.Write(data)
	if errors.Join(err, f.Close()) == nil {
		_ = os.Rename(f.Name(), s.local) // a torn one fails its checksums
	}
}

// keepOnly removes the local copies of the segments that have gone.
func (c *Cache) keepOnly(set *Set) {
	listed := map[string]bool{}
	for _, s := range set.segments {
		listed[s.name] = true
	}
	files, _ := os.ReadDir(c.dir)
	for _, f := range files {
		if name, _, _ := strings.Cut(f.Name(), "."); !listed[name] {
			_ = os.Remove(filepath.Join(c.dir, f.Name()))
		}
	}
}

// Check reads every segment in b past the cache, and returns the paths of those that are damaged.
func Check(ctx context.Context, b backend.Backend) (damaged []string, err error) {
	infos, err := b.List(ctx, Dir)
	for _, info := range infos {
		if info.Dir || !segmentName.MatchString(info.Name) {
			continue
		}
		data, err := download(ctx, b, Dir+"/"+info.Name, info.Size)
		if err == nil {
			_, _, err = decode(data)
		}
		if errors.Is(err, errDamaged) {
			damaged = append(damaged, Dir+"/"+info.Name)
		} else if err != nil && !errors.Is(err, errTooNew) && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return damaged, err
}
