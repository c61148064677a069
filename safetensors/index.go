package safetensors

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
)

// maxIndex bounds an index's JSON. One for 250,000 tensors takes about 25 MB.
const maxIndex = 256 << 20

// Index is the content of a shard index such as model.safetensors.index.json.
// PyTorch's pytorch_model.bin.index.json has the same form.
type Index struct {
	// WeightMap maps each tensor's name to the file that holds it, relative to
	// the index's folder. The file names are as written: check them before
	// opening them.
	WeightMap map[string]string
	// Repeated lists, sorted, the names that weight_map gives more than once.
	Repeated []string
}

const byteOrderMark = "\xef\xbb\xbf"

// ReadIndex parses a shard index of at most 256 MiB: a JSON object whose
// weight_map is an object of strings. It allows a leading byte order mark and
// ignores other keys. Of repeated keys the last wins. The result takes several
// times the JSON's size; [WalkIndex] keeps nothing.
func ReadIndex(r io.Reader) (*Index, error) {
	limited := &io.LimitedReader{R: r, N: maxIndex + 1}
	buffered := bufio.NewReaderSize(limited, readAhead)
	start, err := buffered.Peek(len(byteOrderMark))
	if string(start) == byteOrderMark {
		_, err = buffered.Discard(len(byteOrderMark))
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("read index: %w", err)
	}
	var all indexBuilder
	err = walkIndex(newScanner(buffered), &all)
	if limited.N == 0 {
		return nil, errIndexTooLarge()
	}
	if err != nil {
		return nil, err
	}
	return &Index{all.weights, slices.Sorted(maps.Keys(all.repeated))}, nil
}

// An IndexVisitor is given the entries of an index, in the order written.
type IndexVisitor interface {
	// Reset is called before the first entry, and again whenever the entries so
	// far have ceased to count, as when weight_map is given twice.
	Reset()
	// Entry must not keep or change its arguments. A later entry for the same
	// tensor replaces this one.
	Entry(tensor, shard []byte)
}

// WalkIndex streams the index of the given size that r holds. It accepts what
// [ReadIndex] accepts, and refuses a larger file without reading it. It buffers
// about 1 MiB, or one copy of the file if a string or a run of white space is longer.
func WalkIndex(r io.ReaderAt, size int64, visit IndexVisitor) error {
	if size > maxIndex {
		return errIndexTooLarge()
	}
	start := make([]byte, len(byteOrderMark))
	if _, err := io.NewSectionReader(r, 0, size).ReadAt(start, 0); err != nil && !errors.Is(err, io.EOF) {
		return fmt.Errorf("read index: %w", err)
	}
	var offset int64
	if string(start) == byteOrderMark {
		offset = int64(len(start))
	}
	return scanSection(io.NewSectionReader(r, offset, size-offset), func(s *scanner) error { return walkIndex(s, visit) })
}

func errIndexTooLarge() error { return invalid("the index is over the limit of %d bytes", maxIndex) }

func walkIndex(s *scanner, visit IndexVisitor) error {
	var tensor []byte
	found := false
	for s.expect('{', "a JSON object"); s.more('}'); {
		if string(s.text()) != "weight_map" {
			s.skip()
			continue
		}
		found = true
		visit.Reset()
		for s.expect('{', "weight_map to be an object"); s.more('}'); {
			tensor = append(tensor[:0], s.text()...)
			shard := s.text()
			if s.err == nil {
				visit.Entry(tensor, shard)
			}
		}
	}
	err := s.finish("index")
	if err == nil && !found {
		return invalid("the index has no weight_map")
	}
	return err
}

// indexBuilder keeps every entry.
type indexBuilder struct {
	weights  map[string]string
	repeated map[string]bool
	shard    string // shared by neighbours, which mostly name the same file
}

func (b *indexBuilder) Reset() { b.weights, b.repeated = map[string]string{}, map[string]bool{} }

func (b *indexBuilder) Entry(tensor, shard []byte) {
	if string(shard) != b.shard {
		b.shard = string(shard)
	}
	if _, ok := b.weights[string(tensor)]; ok {
		b.repeated[string(tensor)] = true
	}
	b.weights[string(tensor)] = b.shard
}

// Shards returns the distinct files that the index names, sorted.
func (x *Index) Shards() []string {
	shards := make(map[string]bool)
	for _, shard := range x.WeightMap {
		shards[shard] = true
	}
	return slices.Sorted(maps.Keys(shards))
}
