package safetensors

import (
	"fmt"
	"maps"
	"slices"
)

const (
	metadataKey   = "__metadata__"
	maxLayoutRank = 64
	readAhead     = 64 << 10
)

// decoder reads the header's JSON. The odd forms that it takes are the ones
// that the reference reader's JSON library derives for any struct and enum.
type decoder struct {
	*scanner
	layoutOnly bool     // see ReadLayout
	lastDType  string   // writers group tensors by dtype, so one entry is a good cache
	dims       []uint64 // scratch for a shape
}

// decode fills in h, with offsets that are relative to the data and unchecked.
func (h *Header) decode(d decoder) error {
	h.Tensors, h.Metadata = nil, nil
	position, repeated := make(map[string]int), make(map[string]bool)
	sawMetadata := false
	for d.expect('{', "a JSON object"); d.more('}'); {
		name := string(d.text())
		if name == metadataKey {
			if sawMetadata {
				d.fail(invalid("%s is given twice", metadataKey))
			}
			h.Metadata, sawMetadata = d.metadata(), true
			continue
		}
		t := d.tensor(name)
		if i, ok := position[name]; ok {
			h.Tensors[i], repeated[name] = t, true
			continue
		}
		position[name] = len(h.Tensors)
		if len(h.Tensors) == cap(h.Tensors) {
			h.Tensors = slices.Grow(h.Tensors, len(h.Tensors)) // append would grow by only a quarter
		}
		h.Tensors = append(h.Tensors, t)
	}
	h.Repeated = slices.Sorted(maps.Keys(repeated))
	return d.finish("header")
}

func (d *decoder) metadata() map[string]string {
	if d.err != nil || d.accept('n') {
		return nil
	}
	metadata := make(map[string]string)
	for d.expect('{', "an object"); d.more('}'); {
		if d.layoutOnly {
			d.text()
			d.text()
			continue
		}
		key := string(d.text())
		metadata[key] = string(d.text())
	}
	if d.err != nil {
		d.err = fmt.Errorf("%s: %w", metadataKey, d.err)
	}
	return metadata
}

func (d *decoder) tensor(name string) Tensor {
	t := Tensor{Name: name}
	if d.accept('[') {
		t.DType = d.dtype()
		t.Shape = d.shape()
		t.setRange(d.offsets())
		d.expect(']', "only a dtype, a shape and data_offsets")
	} else {
		d.fields(&t)
	}
	if d.err != nil {
		d.err = fmt.Errorf("tensor %.200q: %w", name, d.err)
	}
	return t
}

func (d *decoder) fields(t *Tensor) {
	var dtypes, shapes, offsets int
	for d.expect('{', "an object"); d.more('}'); {
		switch string(d.text()) {
		case "dtype":
			t.DType = d.dtype()
			dtypes++
		case "shape":
			t.Shape = d.shape()
			shapes++
		case "data_offsets":
			t.setRange(d.offsets())
			offsets++
		default:
			d.skip()
		}
	}
	d.once("dtype", dtypes)
	d.once("shape", shapes)
	d.once("data_offsets", offsets)
}

func (d *decoder) once(field string, count int) {
	switch {
	case count == 0:
		d.fail(invalid("%s is missing", field))
	case count > 1:
		d.fail(invalid("%s is given twice", field))
	}
}

// dtype reads "F32" or {"F32": null}.
func (d *decoder) dtype() string {
	wrapped := d.accept('{')
	text := d.text()
	if string(text) != d.lastDType || len(text) == 0 {
		d.lastDType = string(text)
		d.fail(checkDType(d.lastDType))
	}
	if wrapped {
		d.expect('n', "null")
		d.expect('}', "only one dtype")
	}
	return d.lastDType
}

func (d *decoder) shape() []uint64 {
	d.dims = d.dims[:0]
	for d.expect('[', "an array"); d.more(']'); {
		dim := d.uint()
		if !d.layoutOnly || affectsLayout(len(d.dims), dim) {
			d.dims = append(d.dims, dim)
		}
	}
	return append([]uint64{}, d.dims...)
}

// affectsLayout reports whether ReadLayout needs a dimension that follows so
// many kept ones. After 65 more that are not 1, the product is 0 or has overflowed.
func affectsLayout(kept int, dim uint64) bool {
	return kept <= maxLayoutRank || dim != 1 && kept <= maxLayoutRank+65
}

func (d *decoder) offsets() (begin, end uint64) {
	d.expect('[', "an array")
	begin = d.uint()
	end = d.uint()
	d.expect(']', "only two offsets")
	return begin, end
}
