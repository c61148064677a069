package safetensors

import (
	"bufio"
	"bytes"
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

// ReadIndex parses a shard index of at most 256 MiB: a JSON object whose
// weight_map is an object of strings. It allows a leading byte order mark and
// ignores other keys. Of repeated keys the last wins.
func ReadIndex(r io.Reader) (*Index, error) {
	limited := &io.LimitedReader{R: r, N: maxIndex + 1}
	buffered := bufio.NewReaderSize(limited, readAhead)
	const bom = "\xef\xbb\xbf"
	start, err := buffered.Peek(len(bom))
	if bytes.Equal(start, []byte(bom)) {
		_, err = buffered.Discard(len(bom))
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("read index: %w", err)
	}

	var index Index
	s := newScanner(buffered)
	for s.expect('{', "a JSON object"); s.more('}'); {
		if string(s.text()) == "weight_map" {
			index = readWeightMap(s)
		} else {
			s.skip()
		}
	}
	switch err := s.finish("index"); {
	case limited.N == 0:
		return nil, invalid("the index is over the limit of %d bytes", maxIndex)
	case err != nil:
		return nil, err
	case index.WeightMap == nil:
		return nil, invalid("the index has no weight_map")
	}
	return &index, nil
}

func readWeightMap(s *scanner) Index {
	weights, repeated := make(map[string]string), make(map[string]bool)
	var shard string // shared by neighbours, which mostly name the same file
	for s.expect('{', "weight_map to be an object"); s.more('}'); {
		name := string(s.text())
		if text := s.text(); string(text) != shard {
			shard = string(text)
		}
		if _, ok := weights[name]; ok {
			repeated[name] = true
		}
		weights[name] = shard
	}
	return Index{weights, slices.Sorted(maps.Keys(repeated))}
}

// Shards returns the distinct files that the index names, sorted.
func (x *Index) Shards() []string {
	shards := make(map[string]bool)
	for _, shard := range x.WeightMap {
		shards[shard] = true
	}
	return slices.Sorted(maps.Keys(shards))
}
