// Package onnx locates the tensors of an ONNX model, and the files in which it keeps external data.
// It walks the protobuf as inert data, and reads no tensor's values.
package onnx

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
)

const (
	maxDepth  = 100 // of messages, which is protobuf's own default limit
	maxFields = 1 << 24
	maxText   = 4096
	maxFiles  = 1 << 16
	maxNames  = 16 << 20 // bytes in all their locations
)

// Errors that match none of these came from the reader.
var (
	ErrTruncated = errors.New("the ONNX model is cut short")
	ErrFormat    = errors.New("not an ONNX model")
	ErrLimit     = errors.New("the ONNX model is beyond a limit")
)

// A DataFile holds tensors of a model.
type DataFile struct {
	Location string // as written: a path from the model's folder, not checked
	MinSize  int64  // where the last tensor in it ends, as far as the model says
}

// A message is one of the types in onnx.proto that can lead to a tensor.
type message int

const (
	other message = iota
	model
	trainingInfo
	function
	graph
	node
	attribute
	sparseTensor
	tensor
)

// child returns the type of a message's field.
func (m message) child(number uint64) message {
	type key struct {
		parent message
		number uint64
	}
	switch (key{m, number}) {
	case key{model, 7}, key{trainingInfo, 1}, key{trainingInfo, 2}, key{attribute, 6}, key{attribute, 11}:
		return graph
	case key{model, 20}:
		return trainingInfo
	case key{model, 25}:
		return function
	case key{graph, 1}, key{function, 7}:
		return node
	case key{node, 5}, key{function, 11}:
		return attribute
	case key{graph, 15}, key{attribute, 22}, key{attribute, 23}:
		return sparseTensor
	case key{graph, 5}, key{attribute, 5}, key{attribute, 10}, key{sparseTensor, 1}, key{sparseTensor, 2}:
		return tensor
	}
	return other
}

// Fields of a TensorProto, and of the key-value pairs in its external_data.
const (
	tensorExternalData = 13
	tensorDataLocation = 14
	locationExternal   = 1

	pairKey   = 1
	pairValue = 2
)

// DataFiles returns the files that the model of the given size in r refers to, sorted.
func DataFiles(r io.ReaderAt, size int64) ([]DataFile, error) {
	w := walker{decoder: newDecoder(r, size), sizes: map[string]int64{}}
	if err := w.walk(model, size, 0); err != nil {
		return nil, err
	}
	var files []DataFile
	for _, location := range slices.Sorted(maps.Keys(w.sizes)) {
		files = append(files, DataFile{location, w.sizes[location]})
	}
	return files, nil
}

type walker struct {
	*decoder
	sizes     map[string]int64 // by location
	nameBytes int
}

func (w *walker) walk(m message, end int64, depth int) error {
	if depth > maxDepth {
		return fmt.Errorf("%w: messages nest over %d deep", ErrLimit, maxDepth)
	}
	if m == tensor {
		return w.tensor(end)
	}
	return w.eachField(end, func(f field) error {
		child := m.child(f.number)
		if child == other || f.wire != wireBytes {
			return nil
		}
		return w.walk(child, f.end, depth+1)
	})
}

func (w *walker) tensor(end int64) error {
	p, err := w.tensorProto(end)
	if err != nil || !p.external || p.location == "" {
		return err
	}
	location := p.location
	if _, known := w.sizes[location]; !known {
		w.nameBytes += len(location)
	}
	w.sizes[location] = max(w.sizes[location], byteCount(p.offset)+byteCount(p.length))
	if len(w.sizes) > maxFiles || w.nameBytes > maxNames {
		return fmt.Errorf("%w: over %d data files, or over %d bytes of their names", ErrLimit, maxFiles, maxNames)
	}
	return nil
}

// byteCount reads an offset or a length. One that is absent or absurd counts as 0, so that two never overflow.
func byteCount(text string) int64 {
	n, err := strconv.ParseUint(text, 10, 62)
	if err != nil {
		return 0
	}
	return int64(n)
}
