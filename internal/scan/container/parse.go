package container

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"path"
	"unicode/utf8"

	"mstore/internal/scan/gguf"
	"mstore/internal/scan/torch"
	"mstore/safetensors"
)

const (
	formatSafetensors = "safetensors"
	formatTorch       = "pytorch"
	formatLegacy      = "pytorch-legacy"
	formatDistributed = "pytorch-distributed"
	formatGGUF        = "gguf"

	maxName  = 4096
	maxDType = 64
	maxRank  = 64
)

// readTensors recognises the file by its first bytes and parses it.
func (e *entry) readTensors(r *reader) {
	if e.index != nil || e.damage != nil {
		return
	}
	head := r.head()
	e.scheme2Format = sniffScheme2(head)
	switch {
	case startsLikeSafetensors(head):
		e.readSafetensors(r, head)
	case gguf.HasMagic(head):
		e.readGGUF(r)
	case torch.HasZipMagic(head):
		if !e.readSafetensorsPayload(r) {
			e.readZip(r, head)
		}
	case torch.HasLegacyMagic(head):
		e.readLegacy(r)
	default:
		e.readUnknown(r, head)
	}
	if e.damage == nil {
		e.checkLength()
	}
	if len(e.file.Tensors) == 0 {
		e.file = File{Note: e.file.Note}
	} else if err := checkTensors(e.file.Tensors, e.Size); err != nil {
		e.plain(err.Error())
	} else {
		e.checkZeroedData(r)
	}
}

// startsLikeSafetensors stands in for the magic number that the format lacks.
// It holds for every valid file. It is asked first because the zip signature is
// also a possible header length.
func startsLikeSafetensors(head []byte) bool {
	if len(head) < 10 || binary.LittleEndian.Uint64(head) > 100_000_000 {
		return false
	}
	return bytes.IndexByte([]byte("{ \t\r\n"), head[8]) >= 0
}

func (e *entry) readSafetensors(r *reader, head []byte) {
	h, err := safetensors.ReadLayout(r, e.Size)
	if err != nil {
		// Any bytes may look like a length, but only safetensors go on with a
		// complete header that asks for more data.
		headerFits := int64(binary.LittleEndian.Uint64(head)) <= e.Size-8
		switch {
		case claimsFormat(e.Path, ".safetensors"), headerFits && errors.Is(err, safetensors.ErrTruncated):
			e.damaged(err.Error(), adviceFetch)
		default:
			e.readUnknown(r, head)
		}
		return
	}
	e.setSafetensors(formatSafetensors, h, 0)
}

// readSafetensorsPayload handles a distributed checkpoint that was saved with
// safetensors payloads: the archives of its other values come first, and then
// all tensors as one safetensors file. It reports whether the file is one.
func (e *entry) readSafetensorsPayload(r *reader) bool {
	var start int64
	for _, item := range e.items() {
		start = max(start, item.Offset)
	}
	if start == 0 || start >= e.Size {
		return false
	}
	h, err := safetensors.ReadLayout(io.NewSectionReader(r, start, e.Size-start), e.Size-start)
	if err == nil {
		e.setSafetensors(formatDistributed, h, start)
	}
	return err == nil
}

func (e *entry) setSafetensors(format string, h *safetensors.Header, start int64) {
	e.file = File{Format: format, Tensors: safetensorsTensors(h, start)}
}

func safetensorsTensors(h *safetensors.Header, start int64) []Tensor {
	tensors := make([]Tensor, len(h.Tensors))
	names := make([]string, len(h.Tensors))
	for i, t := range h.Tensors {
		names[i] = t.Name
		tensors[i] = Tensor{Names: names[i : i+1 : i+1], DType: t.DType, Shape: t.Shape, Offset: start + t.Offset, Size: t.Size}
	}
	return tensors
}

func (e *entry) readGGUF(r *reader) {
	tensors, err := gguf.Read(r, e.Size)
	switch {
	case errors.Is(err, gguf.ErrTruncated), errors.Is(err, gguf.ErrFormat) && claimsFormat(e.Path, ".gguf"):
		e.damaged(err.Error(), adviceFetch)
	case err != nil:
		e.plain(err.Error())
	default:
		e.file = File{Format: formatGGUF, Tensors: make([]Tensor, len(tensors))}
		for i, t := range tensors {
			e.file.Tensors[i] = Tensor{Names: []string{t.Name}, DType: t.DType, Shape: t.Shape, Offset: t.Offset, Size: t.Size}
		}
	}
}

func (e *entry) readZip(r *reader, head []byte) {
	var f *torch.File
	var err error
	format, stem := formatTorch, withoutExtension(path.Base(e.Path))
	if e.isDistcp() {
		format = formatDistributed
		f, err = torch.ReadDistributed(r, e.Size, stem, e.items())
	} else {
		f, err = torch.ReadZip(r, e.Size)
	}
	if format == formatTorch && errors.Is(err, torch.ErrDistributed) {
		format = formatDistributed
		f, err = torch.ReadDistributed(r, e.Size, stem, nil)
	}
	// Any zip can be cut short. That is our business only if it held weights.
	ours := torch.StartsWithPickle(head) || e.expectsWeights()
	if errors.Is(err, torch.ErrNotTorch) || !ours && errors.Is(err, torch.ErrTruncated) {
		e.readUnknown(r, head)
		return
	}
	e.setTorch(format, f, err)
}

func (e *entry) readLegacy(r *reader) {
	f, err := torch.ReadLegacy(r, e.Size)
	e.setTorch(formatLegacy, f, err)
}

func (e *entry) setTorch(format string, f *torch.File, err error) {
	switch {
	case errors.Is(err, torch.ErrTruncated):
		e.damaged(err.Error(), adviceFetch)
	case err != nil:
		e.plain(err.Error())
	default:
		e.trailing = f.Trailing
		e.file = File{Format: format, Note: f.Note, Tensors: make([]Tensor, len(f.Tensors))}
		for i, t := range f.Tensors {
			e.file.Tensors[i] = Tensor(t)
		}
	}
}

// readUnknown judges, by its name, a file in no format that we read.
func (e *entry) readUnknown(r *reader, head []byte) {
	switch {
	case e.checkStandIn(r, head):
	case claimsFormat(e.Path, ".safetensors"):
		if _, err := safetensors.ReadLayout(r, e.Size); err != nil {
			e.damaged("not a safetensors file: "+err.Error(), adviceFetch)
		}
	case claimsFormat(e.Path, ".gguf"):
		e.damaged("not a GGUF file: it does not start with a GGUF header", adviceFetch)
	default:
		e.plain(e.plainNote(head))
	}
}

// checkLength catches a distributed checkpoint's file that was cut between two
// of its archives, and so parses.
func (e *entry) checkLength() {
	for _, item := range e.items() {
		if item.Length > e.Size-item.Offset {
			e.damaged(fmt.Sprintf("truncated: it ends before %.200q, which %q places in it", item.Name, e.listedBy.Path), adviceFetch)
			return
		}
	}
}

// checkTensors enforces, whatever the parser, what File promises.
func checkTensors(tensors []Tensor, size int64) error {
	var end int64
	for _, t := range tensors {
		for _, name := range t.Names {
			if !validName(name) {
				return errBadName(name)
			}
		}
		switch name := t.Names[0]; {
		case len(t.DType) > maxDType:
			return fmt.Errorf("tensor %.200q has a dtype of over %d bytes", name, maxDType)
		case len(t.Shape) > maxRank:
			return fmt.Errorf("tensor %.200q has over %d dimensions", name, maxRank)
		case t.Offset < end || t.Size < 0 || t.Size > size-t.Offset:
			return fmt.Errorf("tensor %.200q overlaps another or leaves the file", name)
		}
		end = t.Offset + t.Size
	}
	return nil
}

func validName(name string) bool { return len(name) <= maxName && utf8.ValidString(name) }

func errBadName(name string) error {
	return fmt.Errorf("the tensor name %.60q is over %d bytes or not UTF-8", name, maxName)
}
