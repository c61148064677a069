// Package containertest writes small files in the containers of scheme 2, and mutates them.
// Roots are frozen on what it writes, so its bytes must not change.
package containertest

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func le(n, width int) string { return string(binary.LittleEndian.AppendUint64(nil, uint64(n))[:width]) }
func be32(n int) string      { return string(binary.BigEndian.AppendUint32(nil, uint32(n))) }

// Safetensors returns a file with one vector of F32.
func Safetensors(name, data string) string {
	header := fmt.Sprintf(`{%q:{"dtype":"F32","shape":[%d],"data_offsets":[0,%d]}}`, name, len(data)/4, len(data))
	return le(len(header), 8) + header + data
}

// NPYWith returns a .npy file of version 1 with the given header.
func NPYWith(header, data string) string {
	header += strings.Repeat(" ", -(len(header)+11)&63) + "\n"
	return "\x93NUMPY\x01\x00" + le(len(header), 2) + header + data
}

// NPY returns a vector of F32.
func NPY(data string) string {
	return NPYWith(fmt.Sprintf("{'descr': '<f4', 'fortran_order': False, 'shape': (%d,), }", len(data)/4), data)
}

// NPZ returns a zip of stored entries, given as names and contents in turn, laid out as numpy.savez does it.
func NPZ(pairs ...string) string {
	var entries, directory string
	for pair := range slices.Chunk(pairs, 2) {
		name, data := pair[0], pair[1]
		facts := "\x2d\x00\x00\x00\x00\x00\x00\x00\x21\x00" + le(int(crc32.ChecksumIEEE([]byte(data))), 4)
		directory += "PK\x01\x02\x2d\x03" + facts + le(len(data), 4) + le(len(data), 4) + le(len(name), 2) + le(0, 8) + le(0, 4) + le(len(entries), 4) + name
		entries += "PK\x03\x04" + facts + le(-1, 8) + le(len(name), 2) + le(20, 2) + name + "\x01\x00\x10\x00" + le(len(data), 8) + le(len(data), 8) + data
	}
	count := le(len(pairs)/2, 2)
	return entries + directory + "PK\x05\x06" + le(0, 4) + count + count + le(len(directory), 4) + le(len(entries), 4) + le(0, 2)
}

// Tar returns a ustar archive of files, given as names and contents in turn.
func Tar(pairs ...string) string {
	var archive []byte
	for pair := range slices.Chunk(pairs, 2) {
		header, sum := make([]byte, 512), 0
		copy(header, pair[0])
		copy(header[100:], fmt.Sprintf("%07o\x00%07o\x00%07o\x00%011o\x00%011o\x00        0", 0o644, 0, 0, len(pair[1]), 0))
		copy(header[257:], "ustar\x0000")
		for _, b := range header {
			sum += int(b)
		}
		copy(header[148:], fmt.Sprintf("%06o\x00", sum))
		archive = append(append(append(archive, header...), pair[1]...), make([]byte, -len(pair[1])&511)...)
	}
	return string(append(archive, make([]byte, 1024)...))
}

// Field wraps content in the protobuf fields with these numbers, outermost first.
func Field(content string, numbers ...uint64) string {
	for _, number := range slices.Backward(numbers) {
		content = string(binary.AppendUvarint(binary.AppendUvarint(nil, number<<3|2), uint64(len(content)))) + content
	}
	return content
}

// Number returns a protobuf field that holds a varint.
func Number(number uint64, value int) string {
	return string(binary.AppendUvarint(binary.AppendUvarint(nil, number<<3), uint64(value)))
}

// Vector returns the start of an ONNX tensor: the name, type and shape of count F32.
func Vector(name string, count int) string { return Number(1, count) + Number(2, 1) + Field(name, 8) }

// Inline returns an ONNX tensor of F32 in raw_data.
func Inline(name, data string) string { return Vector(name, len(data)/4) + Field(data, 9) }

// External returns an ONNX tensor of F32 that lies in another file.
func External(name, location string, offset, size int) string {
	pair := func(key, value string) string { return Field(Field(key, 1)+Field(value, 2), 13) }
	return Vector(name, size/4) + pair("location", location) + pair("offset", fmt.Sprint(offset)) + pair("length", fmt.Sprint(size)) + Number(14, 1)
}

// ONNX returns a model with these initializers.
func ONNX(tensors ...string) string {
	var graph string
	for _, t := range tensors {
		graph += Field(t, 5)
	}
	return Number(1, 8) + Field(graph, 7)
}

// FlaxMap returns a msgpack map of up to 15 pairs, given as short keys and encoded values in turn.
func FlaxMap(pairs ...string) string {
	out := string([]byte{byte(0x80 + len(pairs)/2)})
	for pair := range slices.Chunk(pairs, 2) {
		out += shortString(pair[0]) + pair[1]
	}
	return out
}

func shortString(s string) string { return string([]byte{byte(0xa0 + len(s))}) + s }

// FlaxArray returns an array as flax encodes it.
func FlaxArray(dtype, data string, shape ...int) string {
	content := "\x93" + string([]byte{byte(0x90 + len(shape))})
	for _, dim := range shape {
		content += "\xce" + be32(dim)
	}
	content += shortString(dtype) + "\xc6" + be32(len(data)) + data
	return "\xc9" + be32(len(content)) + "\x01" + content
}

// Fuzz runs check on the seeds, on thousands of seeded mutations of them, and on whatever a fuzzer makes.
func Fuzz(f *testing.F, check func(t *testing.T, data string), seeds ...string) {
	for _, seed := range seeds {
		f.Add(seed, uint16(2000))
	}
	f.Fuzz(func(t *testing.T, data string, mutations uint16) {
		check(t, data)
		if !slices.Contains(seeds, data) {
			return
		}
		random := rand.New(rand.NewPCG(1, uint64(len(data))))
		for range mutations {
			mutant := []byte(data)
			for range 1 + random.IntN(3) {
				mutant[random.IntN(len(mutant))] = []byte{0, 1, 0x7f, 0x80, 0xff, '9', byte(random.Uint32())}[random.IntN(7)]
			}
			if random.IntN(4) == 0 {
				mutant = mutant[:random.IntN(len(mutant))]
			}
			check(t, string(mutant))
		}
	})
}
