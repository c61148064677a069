package gguf

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
)

// About is what a file's metadata says of its model. What it does not say is empty.
type About struct {
	Architecture string // such as "llama"
	SizeLabel    string // such as "135M"
	FileType     string // such as "Q4_K_M"
}

// fileTypes has the values of general.file_type, by the names of llama.cpp's llama_ftype.
var fileTypes = map[uint32]string{
	0: "F32", 1: "F16", 2: "Q4_0", 3: "Q4_1", 7: "Q8_0", 8: "Q5_0", 9: "Q5_1", 10: "Q2_K", 11: "Q3_K_S", 12: "Q3_K_M", 13: "Q3_K_L",
	14: "Q4_K_S", 15: "Q4_K_M", 16: "Q5_K_S", 17: "Q5_K_M", 18: "Q6_K", 19: "IQ2_XXS", 20: "IQ2_XS", 21: "Q2_K_S", 22: "IQ3_XS",
	23: "IQ3_XXS", 24: "IQ1_S", 25: "IQ4_NL", 26: "IQ3_S", 27: "IQ3_M", 28: "IQ2_S", 29: "IQ2_M", 30: "IQ4_XS", 31: "IQ1_M",
	32: "BF16", 36: "TQ1_0", 37: "TQ2_0", 38: "MXFP4_MOE", 39: "NVFP4", 40: "Q1_0",
}

// ReadAbout reads a file of the given size from its start, at most to the end of its metadata.
func ReadAbout(r io.Reader, size int64) (about About, _ error) {
	d := &decoder{r: bufio.NewReader(r), size: uint64(max(size, 0))}
	var version uint32
	if d.order, version = sniff(d.take(8)); d.order == nil {
		return about, cmp.Or(d.err, fmt.Errorf("%w: no magic number", ErrFormat))
	} else if version != 2 && version != 3 {
		return about, fmt.Errorf("%w: version %d", ErrUnsupported, version)
	}
	d.uint64() // the number of tensors
	for count := d.uint64(); count > 0 && d.err == nil; count-- {
		switch key, kind := d.shortString(), d.uint32(); {
		case key == "general.architecture" && kind == valueString:
			about.Architecture = d.shortString()
		case key == "general.size_label" && kind == valueString:
			about.SizeLabel = d.shortString()
		case key == "general.file_type" && kind == valueUint32:
			about.FileType = fileTypes[d.uint32()]
		default:
			d.skipValues(kind, 1, 0)
		}
	}
	return about, d.err
}

// shortString passes over a long string, and returns "" for it.
func (d *decoder) shortString() string {
	const longest = 64
	n := d.uint64()
	if n > longest {
		d.skip(n, 1)
		return ""
	}
	return string(d.take(n))
}
