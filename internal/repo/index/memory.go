package index

import (
	"bytes"
	"slices"
)

// A memoryBucket stands in for one of bbolt's, which opens no file where flock fails.
type memoryBucket struct {
	items    []item // sorted
	changes  []item // of the open transaction; a nil value deletes
	sequence uint64
}

func newMemoryTx() *tx {
	t := new(tx)
	for _, b := range t.byName() {
		b.memory = new(memoryBucket)
		b.writer = b.memory
	}
	return t
}

// writeInMemory is [Index.write] for the result of newMemoryTx.
func (t *tx) writeInMemory(fn func(*tx) error) (err error) {
	for more := true; more && err == nil; more = t.unfinished {
		t.unfinished = false
		err = guard(func() error { return fn(t) })
		for _, b := range t.byName() {
			if err == nil {
				b.memory.commit()
				b.sequence = b.memory.sequence
			}
			b.memory.changes, b.memory.sequence = nil, b.sequence
		}
	}
	return err
}

func (m *memoryBucket) Put(key, value []byte) error {
	both := slices.Concat(key, value)
	m.changes = append(m.changes, item{both[:len(key):len(key)], both[len(key):]})
	return nil
}

func (m *memoryBucket) Delete(key []byte) error {
	m.changes = append(m.changes, item{key: bytes.Clone(key)})
	return nil
}

func (m *memoryBucket) SetSequence(n uint64) error {
	m.sequence = n
	return nil
}

func (m *memoryBucket) NextSequence() (uint64, error) {
	m.sequence++
	return m.sequence, nil
}

// commit merges the changes in from the back, so that each item moves once.
func (m *memoryBucket) commit() {
	slices.SortStableFunc(m.changes, item.compare)
	var added []item
	deleted := false
	for i, change := range m.changes {
		if i+1 < len(m.changes) && change.compare(m.changes[i+1]) == 0 {
			continue // the last change to a key counts
		}
		deleted = deleted || change.value == nil
		if at, found := slices.BinarySearchFunc(m.items, change, item.compare); found {
			m.items[at] = change
		} else {
			added = append(added, change)
		}
	}
	end := len(m.items)
	m.items = append(m.items, added...)
	for i, it := range slices.Backward(added) {
		at, _ := slices.BinarySearchFunc(m.items[:end], it, item.compare)
		copy(m.items[at+i+1:], m.items[at:end])
		m.items[at+i], end = it, at
	}
	if deleted {
		m.items = slices.DeleteFunc(m.items, func(it item) bool { return it.value == nil })
	}
}

func (m *memoryBucket) scan(from []byte, step int, yield func(key, value []byte) bool) {
	i, found := slices.BinarySearchFunc(m.items, item{key: from}, item.compare)
	if step < 0 && !found {
		i--
	}
	for 0 <= i && i < len(m.items) && yield(m.items[i].key, m.items[i].value) {
		i += step
	}
}
