package index

import (
	"bytes"
	"encoding/binary"
	"sort"
	"unsafe"

	bolt "go.etcd.io/bbolt"
)

// bbolt checksums its meta pages and trusts all others. A damaged size makes it
// allocate gigabytes, and a damaged link sends it round in circles until its
// stack overflows, and neither can be recovered from. So this package reads the
// pages itself, and lets bbolt rewrite only those that it has checked.
//
// Damage is a panic here, as it is in bbolt, and [guard] makes it an error.

// The layout of version 2 of bbolt's file, which is in the machine's byte order.
const (
	headerSize  = 16 // ID (8), flags (2), count (2), further pages (4)
	elementSize = 16 // in a leaf: flags, start, key size, value size; in a branch: start, key size, child (8)
	bucketSize  = 16 // root page (8), sequence (8); then the root itself, if that page is 0

	branchFlag, leafFlag = 1, 2

	freelistInMeta = headerSize + 32 // where a meta page has the ID of the list of free pages
	longFreelist   = 0xFFFF          // as a count: the real one comes first in the list
)

// A mapping is the part of the file that is in use. It is valid until the
// database is closed or a transaction commits.
type mapping struct {
	data     []byte
	pageSize uint64
}

func mappingOf(t *bolt.Tx, fileSize int64) mapping {
	if t.Size() > fileSize {
		panic("it is cut short")
	}
	info := t.DB().Info()
	return mapping{unsafe.Slice((*byte)(unsafe.Add(nil, info.Data)), t.Size()), uint64(info.PageSize)}
}

func (m mapping) pages() uint64 { return uint64(len(m.data)) / m.pageSize }

// page returns a page with those that it overflows into.
func (m mapping) page(id uint64) page {
	p := page(m.data[id*m.pageSize:])
	if p.uint64(0) != id {
		panic("a page is out of place")
	}
	return p.part(0, (p.uint32(12)+1)*m.pageSize)
}

// checkFreelist checks the list that bbolt copies when it opens the file for writing.
func (m mapping) checkFreelist(txID int) {
	meta := page(m.data[uint64(txID%2)*m.pageSize:])
	p := m.page(meta.uint64(freelistInMeta))
	count, room := uint64(p.count()), uint64(len(p)-headerSize)/8
	if count == longFreelist {
		count, room = p.uint64(headerSize), room-1
	}
	if count > room {
		panic("the list of free pages overruns its page")
	}
}

// A page is a node of a tree. Its capacity is its length, so no size in it reaches outside.
type page []byte

func (p page) uint32(at int) uint64 { return uint64(binary.NativeEndian.Uint32(p[at:])) }
func (p page) uint64(at int) uint64 { return binary.NativeEndian.Uint64(p[at:]) }

func (p page) part(start, size uint64) []byte { return p[start : start+size : start+size] }

func (p page) count() int { return int(binary.NativeEndian.Uint16(p[10:])) }

func (p page) isLeaf() bool {
	flags := binary.NativeEndian.Uint16(p[8:])
	if flags != leafFlag && (flags != branchFlag || p.count() == 0) {
		panic("a page is neither a leaf nor a branch")
	}
	return flags == leafFlag
}

// locate returns where the key of element i starts, and its size. A leaf's value follows it.
func (p page) locate(i int, leaf bool) (start, size uint64) {
	element := headerSize + i*elementSize
	at := element
	if leaf {
		at += 4
	}
	return uint64(element) + p.uint32(at), p.uint32(at + 4)
}

func (p page) key(i int, leaf bool) []byte { return p.part(p.locate(i, leaf)) }

func (p page) value(i int) []byte {
	start, size := p.locate(i, true)
	return p.part(start+size, p.uint32(headerSize+i*elementSize+12))
}

func (p page) child(i int) uint64 { return p.uint64(headerSize + i*elementSize + 8) }

// floor returns the last element whose key is not above key, or -1.
func (p page) floor(key []byte, leaf bool) int {
	return sort.Search(p.count(), func(i int) bool { return bytes.Compare(p.key(i, leaf), key) > 0 }) - 1
}

// check accepts a page only as bbolt writes it: the keys ascend, nothing lies
// between or across the entries, and they need all the pages that they have.
func (p page) check(pageSize uint64) {
	leaf, end := p.isLeaf(), uint64(headerSize+p.count()*elementSize)
	var previous []byte
	for i := range p.count() {
		start, size := p.locate(i, leaf)
		key := p.part(start, size)
		if start != end || bytes.Compare(previous, key) >= 0 {
			panic("the entries of a page are out of order")
		}
		previous, end = key, end+size
		if leaf {
			end += uint64(len(p.value(i)))
		}
	}
	if uint64(len(p))-end >= pageSize {
		panic("a page is longer than its entries")
	}
}
