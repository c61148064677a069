package catalog

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"hash/crc32"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"time"

	"mstore/internal/lib/cache"
	"mstore/internal/lib/varbuf"
	"mstore/internal/repo/backend"
	"mstore/merkle"
)

// seenBytes bounds the models in memory, once there are snapshots to read them from again.
const seenBytes = 32 << 20

// CacheIn keeps snapshots of the logs in a local folder, so that a later process
// reads only their ends. A snapshot is renewed once it is that many entries behind.
func (c *Catalog) CacheIn(dir string, behind int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cacheDir, c.cacheLag = dir, behind
	c.seen = cache.New[string, *Model](seenBytes)
}

// recall returns the model as it was last read, or an empty one, and whether others have it too.
func (c *Catalog) recall(ctx context.Context, name string) (_ *Model, shared bool, _ error) {
	c.mu.Lock()
	m, _ := c.seen.Get(name)
	dir := c.cacheDir
	c.mu.Unlock()
	shared = m != nil
	if !shared && dir != "" {
		data, _ := os.ReadFile(filepath.Join(dir, escape(name))) // only speed is at stake
		m = decodeSnapshot(name, data)
	}
	if m != nil {
		if fits, err := c.fitsLog(ctx, m); fits || err != nil {
			return m, shared, err
		}
	}
	return c.emptyModel(name), false, nil
}

// fitsLog reports whether the log still has m's last entry. The store may have been put
// back from a backup, with a shorter log or another one.
func (c *Catalog) fitsLog(ctx context.Context, m *Model) (bool, error) {
	last, err := backend.ReadSealed[Entry](ctx, c.backend, entryPath(m.Name, m.Entries))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil && last.Time.Equal(m.Changed), err
}

// remember takes a model that nobody else has seen yet.
func (c *Catalog) remember(m *Model) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.cacheDir != "" && m.Entries >= m.cached+c.cacheLag && os.MkdirAll(c.cacheDir, 0o700) == nil {
		m.cached = m.Entries
		_ = os.WriteFile(filepath.Join(c.cacheDir, escape(m.Name)), m.snapshot(), 0o600) // a torn one fails its checksum
	}
	size := 512 + 250*len(m.Versions) + 100*(len(m.Tags)+len(m.Protected)+len(m.Fenced))
	for i := range m.Versions {
		size += m.Versions[i].Notes.size()
	}
	c.seen.Add(m.Name, m, size)
}

// snapshotLayout starts a snapshot. Any other is passed over.
const snapshotLayout = 2

// versionExtra is what few versions have. A snapshot holds it as JSON.
type versionExtra struct {
	SlimOf merkle.ID `json:",omitzero"`
	Notes  *Notes    `json:",omitempty"`
}

func (m *Model) snapshot() []byte {
	b := []byte{snapshotLayout}
	for _, n := range []int{m.Entries, m.Numbered, m.Ordered, len(m.Versions), len(m.Tags), len(m.Protected), len(m.Fenced)} {
		b = binary.AppendUvarint(b, uint64(n))
	}
	appendTime := func(t time.Time) { b = binary.LittleEndian.AppendUint64(b, uint64(t.UnixNano())) }
	appendTime(m.Changed)
	for _, v := range m.Versions {
		b = binary.AppendUvarint(varbuf.AppendString(append(b, v.Root[:]...), v.Record), uint64(v.Number))
		b = binary.AppendUvarint(b, uint64(v.Order))
		appendTime(v.Added)
		var extra []byte
		if v.Notes != nil || !v.SlimOf.IsZero() {
			extra, _ = json.Marshal(versionExtra{v.SlimOf, v.Notes}) // it came from JSON
		}
		b = varbuf.AppendString(b, string(extra))
	}
	for tag, root := range m.Tags {
		b = varbuf.AppendString(append(b, root[:]...), tag)
	}
	for tag := range m.Protected {
		b = varbuf.AppendString(b, tag)
	}
	for _, claim := range m.Fenced {
		b = varbuf.AppendString(b, claim)
	}
	return binary.LittleEndian.AppendUint32(b, crc32.ChecksumIEEE(b))
}

// decodeSnapshot returns nil for anything but a whole snapshot.
func decodeSnapshot(name string, data []byte) *Model {
	end := len(data) - 4
	if end < 1 || data[0] != snapshotLayout || binary.LittleEndian.Uint32(data[end:]) != crc32.ChecksumIEEE(data[:end]) {
		return nil
	}
	r := varbuf.NewReader(data[1:end])
	number, count := func() int { return int(r.Uint(math.MaxInt32)) }, func() int { return int(r.Uint(uint64(end))) }
	id, text := func() merkle.ID { return merkle.ID(r.Fixed(len(merkle.ID{}))) }, func() string { return string(r.String(end)) }
	moment := func() time.Time { return time.Unix(0, int64(binary.LittleEndian.Uint64(r.Fixed(8)))).UTC() }
	m := &Model{Name: name, Entries: number(), Numbered: number(), Ordered: number(), Protected: map[string]bool{}}
	versions, tags, protected, fenced := count(), count(), count(), count()
	m.Versions = make([]Version, versions, versions+versions/8) // with room for the rest of the log
	m.Tags, m.Changed, m.cached = make(map[string]merkle.ID, tags), moment(), m.Entries
	for i := range m.Versions {
		m.Versions[i] = Version{Root: id(), Record: text(), Number: number(), Order: number(), Added: moment()}
		if encoded := r.String(end); len(encoded) > 0 {
			var extra versionExtra
			if json.Unmarshal(encoded, &extra) != nil {
				return nil
			}
			m.Versions[i].SlimOf, m.Versions[i].Notes = extra.SlimOf, extra.Notes
		}
	}
	for range tags {
		root := id()
		m.Tags[text()] = root
	}
	for range protected {
		m.Protected[text()] = true
	}
	for range fenced {
		m.Fenced = append(m.Fenced, text())
	}
	if r.End() != nil {
		return nil
	}
	return m
}
