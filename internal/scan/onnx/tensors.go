package onnx

import (
	"cmp"
	"fmt"
	"io"
	"strconv"

	"mstore/internal/scan/array"
)

// minConstant is the size from which a node's tensor counts. A graph has thousands
// of smaller ones that hold shapes and axes, and each would cost more than it has bytes.
const minConstant = 256

// More fields of onnx.proto.
const (
	graphInitializer = 5
	nodeOutput       = 2
	attributeTensor  = 5

	tensorDims       = 1
	tensorDataType   = 2
	tensorFloatData  = 4
	tensorName       = 8
	tensorRawData    = 9
	tensorDoubleData = 10
)

// A Tensor is an initializer, or the value of a node such as Constant.
type Tensor struct {
	array.Tensor
	// Location is empty if the bytes are in the model's own file. Otherwise it is that of
	// a [DataFile], and the range has not been checked against that file.
	Location string
}

// HasMagic stands in for the magic number that the format lacks. Every writer
// starts with the field ir_version, whose value is small.
func HasMagic(head []byte) bool {
	return len(head) >= 2 && head[0] == 0x08 && 1 <= head[1] && head[1] <= 0x7f
}

// Tensors returns the tensors of the model of the given size in r, in the order in which it gives them.
func Tensors(r io.ReaderAt, size int64) ([]Tensor, error) {
	f := finder{decoder: newDecoder(r, size)}
	if err := f.walk(model, size, 0, ""); err != nil {
		return nil, err
	}
	tensors := make([]Tensor, len(f.locations))
	for i, t := range f.list.Tensors {
		tensors[i] = Tensor{t, f.locations[i]}
	}
	return tensors, nil
}

type finder struct {
	*decoder
	list          array.List
	locations     []string // parallel to the list
	locationBytes int
}

// walk reads a message. output is the first one of the node that it is an attribute of, if any.
func (f *finder) walk(m message, end int64, depth int, output string) error {
	if depth > maxDepth {
		return fmt.Errorf("%w: messages nest over %d deep", ErrLimit, maxDepth)
	}
	if m != attribute {
		output = ""
	}
	return f.eachField(end, func(fl field) (err error) {
		switch child := m.child(fl.number); {
		case fl.wire != wireBytes:
		case m == node && fl.number == nodeOutput && output == "":
			output, err = f.text(fl)
		case m == graph && fl.number == graphInitializer:
			err = f.add(fl.end, "", 1)
		case m == attribute && fl.number == attributeTensor:
			err = f.add(fl.end, output, minConstant)
		case child != other && child != tensor && child != sparseTensor:
			err = f.walk(child, fl.end, depth+1, output)
		}
		return err
	})
}

// add reads a tensor, and keeps it if its values lie in one range of at least minSize bytes.
func (f *finder) add(end int64, name string, minSize int64) error {
	p, err := f.tensorProto(end)
	if err != nil {
		return err
	}
	t, ok := p.locate()
	if !ok || t.Size < minSize {
		return nil
	}
	t.Name = cmp.Or(name, p.name)
	if n := len(f.locations); n > 0 && f.locations[n-1] == t.Location {
		t.Location = f.locations[n-1] // so that one copy is kept
	} else {
		f.locationBytes += len(t.Location)
	}
	if f.locationBytes > maxNames {
		return fmt.Errorf("%w: over %d bytes of names of data files", ErrLimit, maxNames)
	}
	f.locations = append(f.locations, t.Location)
	return f.list.Add(t.Tensor)
}

// A tensorProto is what one TensorProto says.
type tensorProto struct {
	name     string
	dataType uint64
	dims     []uint64 // cut after one more than array.MaxRank

	raw, floats, doubles values

	external                 bool
	location, offset, length string
}

// A values is the last occurrence of a field that can hold a tensor's values.
type values struct {
	offset, size int64
	occurrences  int
}

func (d *decoder) tensorProto(end int64) (p tensorProto, err error) {
	err = d.eachField(end, func(f field) (err error) {
		note := func(v *values) { *v = values{d.Pos(), f.end - d.Pos(), v.occurrences + 1} }
		type tag struct{ number, wire uint64 }
		switch (tag{f.number, f.wire}) {
		case tag{tensorDims, wireVarint}:
			p.dims = append(p.dims[:min(len(p.dims), array.MaxRank)], f.value)
		case tag{tensorDims, wireBytes}:
			for err == nil && d.Pos() < f.end && len(p.dims) <= array.MaxRank {
				var dim uint64
				dim, err = d.varint(f.end)
				p.dims = append(p.dims, dim)
			}
		case tag{tensorDataType, wireVarint}:
			p.dataType = f.value
		case tag{tensorName, wireBytes}:
			p.name, err = d.text(f)
		case tag{tensorRawData, wireBytes}:
			note(&p.raw)
		case tag{tensorFloatData, wireBytes}:
			note(&p.floats)
		case tag{tensorDoubleData, wireBytes}:
			note(&p.doubles)
		case tag{tensorDataLocation, wireVarint}:
			p.external = f.value == locationExternal
		case tag{tensorExternalData, wireBytes}:
			err = d.externalData(f.end, &p)
		}
		return err
	})
	return p, err
}

func (d *decoder) externalData(end int64, p *tensorProto) error {
	key, value, err := d.pair(end)
	switch key {
	case "location":
		p.location = value
	case "offset":
		p.offset = value
	case "length":
		p.length = value
	}
	return err
}

// locate returns the tensor, unless its values are not one range of little-endian numbers.
func (p *tensorProto) locate() (t Tensor, ok bool) {
	t.DType, t.Shape = dtypeOf(p.dataType), p.dims
	t.Size, ok = array.Size(t.DType, t.Shape)
	if !ok {
		return t, false
	}
	if p.external {
		offset, offsetErr := strconv.ParseUint(cmp.Or(p.offset, "0"), 10, 62)
		length, lengthErr := strconv.ParseUint(p.length, 10, 62)
		lengthFits := p.length == "" || lengthErr == nil && int64(length) == t.Size
		t.Offset, t.Location = int64(offset), p.location
		return t, p.location != "" && offsetErr == nil && lengthFits
	}
	var in values
	switch {
	case p.raw.occurrences > 0:
		in = p.raw
	case t.DType == "F32", t.DType == "C64":
		in = p.floats
	case t.DType == "F64", t.DType == "C128":
		in = p.doubles
	}
	t.Offset = in.offset
	return t, in.occurrences == 1 && in.size == t.Size
}

// dtypeOf maps a TensorProto.DataType. It returns "" for strings, and for later types.
func dtypeOf(dataType uint64) string {
	names := [...]string{
		1: "F32", 2: "U8", 3: "I8", 4: "U16", 5: "I16", 6: "I32", 7: "I64", 9: "BOOL", 10: "F16", 11: "F64", 12: "U32", 13: "U64",
		14: "C64", 15: "C128", 16: "BF16", 17: "F8_E4M3", 18: "F8_E4M3FNUZ", 19: "F8_E5M2", 20: "F8_E5M2FNUZ",
		21: "U4", 22: "I4", 23: "F4", 24: "F8_E8M0",
	}
	if dataType >= uint64(len(names)) {
		return ""
	}
	return names[dataType]
}
