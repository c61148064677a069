package index

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"runtime/debug"

	bolt "go.etcd.io/bbolt"
)

// tx is the buckets, as one transaction sees them.
type tx struct {
	packs    bucket // pack name → PackInfo
	copies   bucket // kind, ID, pack name, offset → table entry; for a node, its bytes too
	files    bucket // SHA-256 of a file → its node
	families bucket // family, serial → tensor ID, sketch
	bands    bucket // a sketch's key, family → nothing

	unfinished bool // set by a writer that wants another transaction
}

// A change to any bucket's layout renames them all, which makes older indexes look damaged.
func (t *tx) byName() map[string]*bucket {
	return map[string]*bucket{"1/packs": &t.packs, "1/copies": &t.copies, "1/files": &t.files, "1/families": &t.families, "1/bands": &t.bands}
}

// begin finds the buckets. In a file that has none, a writer creates them.
func begin(inner *bolt.Tx, m mapping) (t *tx, err error) {
	top := bucket{mapping: m, root: m.page(uint64(inner.Cursor().Bucket().Root()))}
	top.check(nil, true)
	t = new(tx)
	for name, b := range t.byName() {
		if inner.Writable() && top.root.count() == 0 {
			if b.writer, err = inner.CreateBucket([]byte(name)); err != nil {
				return nil, err
			}
		} else if *b = top.nested(name); inner.Writable() {
			b.check(nil, false) // a new sequence alone rewrites the root
			writer := inner.Bucket([]byte(name))
			if writer == nil {
				return nil, fmt.Errorf("%w: %s is no bucket", ErrDamaged, name)
			}
			b.writer = writer
		}
	}
	return t, nil
}

// guard turns the answer to a damaged page, a panic or a memory fault, into an error.
func guard(fn func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("%w: %v", ErrDamaged, p)
		}
	}()
	return fn()
}

// seal appends a checksum of key and value to value: bbolt keeps none.
func seal(key, value []byte) []byte {
	return binary.LittleEndian.AppendUint32(value, checksum(key, value))
}

func unseal(key, value []byte) ([]byte, error) {
	n := len(value) - 4
	if n < 0 || binary.LittleEndian.Uint32(value[n:]) != checksum(key, value[:n]) {
		return nil, fmt.Errorf("%w: an entry fails its checksum", ErrDamaged)
	}
	return value[:n], nil
}

func checksum(key, value []byte) uint32 {
	table := crc32.MakeTable(crc32.Castagnoli)
	return crc32.Update(crc32.Checksum(key, table), table, value)
}
