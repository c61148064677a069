package index

import (
	"bytes"
	"fmt"
	"iter"
	"slices"

	bolt "go.etcd.io/bbolt"
)

// maxHeight is more than any tree reaches, since every branch forks.
const maxHeight = 64

// A bucket is a sorted map. Reads see it as it was when the transaction began.
type bucket struct {
	mapping
	root     page // nil if the transaction has created it
	sequence uint64
	writer   bucketWriter  // nil in a reader
	memory   *memoryBucket // nil unless it takes the place of the pages
}

// A bucketWriter is a [bolt.Bucket] or a memoryBucket.
type bucketWriter interface {
	Put(key, value []byte) error
	Delete(key []byte) error
	SetSequence(uint64) error
	NextSequence() (uint64, error)
}

// nested returns the bucket that is stored in b under name.
func (b *bucket) nested(name string) bucket {
	value := page(b.get([]byte(name)))
	if value == nil {
		panic("a bucket is missing")
	}
	inner := bucket{mapping: b.mapping, root: value[bucketSize:], sequence: value.uint64(8)}
	if id := value.uint64(0); id != 0 {
		inner.root = b.page(id)
	} else if inner.root.uint64(0) != 0 || !inner.root.isLeaf() {
		panic("an inline bucket is no plain leaf")
	}
	return inner
}

// get returns nil for a key that is absent.
func (b *bucket) get(key []byte) []byte {
	for found, value := range b.upFrom(key) {
		if bytes.Equal(found, key) {
			return value
		}
		break
	}
	return nil
}

// upFrom yields the entries that are not below key, the lowest first.
func (b *bucket) upFrom(key []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) { b.scan(key, 1, yield) }
}

// downFrom yields the entries that are not above key, the highest first.
func (b *bucket) downFrom(key []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) { b.scan(key, -1, yield) }
}

func (b *bucket) scan(from []byte, step int, yield func(key, value []byte) bool) {
	if b.memory != nil {
		b.memory.scan(from, step, yield)
	}
	if b.root == nil {
		return
	}
	visits := b.pages()
	var visit func(p page, depth int) bool
	visit = func(p page, depth int) (more bool) {
		visits--
		if visits == 0 || depth > maxHeight {
			panic("its pages form no tree")
		}
		leaf := p.isLeaf()
		i := p.floor(from, leaf)
		if step > 0 && (i < 0 || leaf && !bytes.Equal(p.key(i, leaf), from)) {
			i++
		}
		for more = true; more && 0 <= i && i < p.count(); i += step {
			if leaf {
				more = yield(p.key(i, leaf), p.value(i))
			} else {
				more = visit(b.page(p.child(i)), depth+1)
			}
		}
		return more
	}
	visit(b.root, 0)
}

type item struct{ key, value []byte }

func (x item) compare(y item) int { return bytes.Compare(x.key, y.key) }

// put seals and inserts items, in key order. In any other, bbolt takes quadratic time.
func (b *bucket) put(items []item) error {
	slices.SortFunc(items, item.compare)
	pages := b.check(items, false)
	if file, ok := b.writer.(*bolt.Bucket); ok && len(items) > 100*(pages+1) {
		file.FillPercent = 0.9 // so many mostly make pages of their own, which would stay half empty
	}
	for _, it := range items {
		if err := b.writer.Put(it.key, seal(it.key, it.value)); err != nil {
			return refused(err)
		}
	}
	return nil
}

// delete reads the whole bucket, since there is no telling which pages bbolt will merge.
func (b *bucket) delete(keys [][]byte) error {
	b.check(nil, true)
	for _, key := range keys {
		if err := b.writer.Delete(key); err != nil {
			return refused(err)
		}
	}
	return nil
}

// refused explains the error of a change in memory, which only a damaged entry causes.
func refused(err error) error { return fmt.Errorf("%w: %w", ErrDamaged, err) }

// check checks the root and the pages on the way to the sorted items, or all pages. It returns their number.
func (b *bucket) check(items []item, all bool) int {
	seen := map[uint64]bool{}
	var visit func(p page, items []item)
	visit = func(p page, items []item) {
		p.check(b.pageSize)
		if p.isLeaf() {
			return
		}
		for i := range p.count() {
			n := len(items)
			if i+1 < p.count() {
				n, _ = slices.BinarySearchFunc(items, p.key(i+1, false), func(it item, key []byte) int { return bytes.Compare(it.key, key) })
			}
			if id := p.child(i); n > 0 || all {
				if seen[id] {
					panic("its pages form no tree")
				}
				seen[id] = true
				visit(b.page(id), items[:n])
			}
			items = items[n:]
		}
	}
	if b.root != nil {
		visit(b.root, items)
	}
	return len(seen)
}
