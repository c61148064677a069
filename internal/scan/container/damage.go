package container

import (
	"bytes"
	"regexp"
)

const (
	adviceFetch = "download or copy the file again"
	adviceLFS   = "run `git lfs pull` in the repository to fetch the real file"
	adviceHTML  = "download the file again from its direct link, with any login that it needs"

	// Zeros in fewer bytes than these say nothing about a download.
	minZeroedShard = 4 << 10
	minZeroedFile  = 1 << 20
)

// startsAtZero matches the names of tensors that training initialises to zero.
var startsAtZero = regexp.MustCompile(`lora[._](B|b|up|embedding_A)|bias|exp_avg|momentum|optim|grad|zero|running_mean|(^|\.)state\.`)

// expectsWeights reports whether the file is damaged if it is a mere stand-in.
func (e *entry) expectsWeights() bool {
	return e.listedBy != nil || LooksLikeWeights(e.Path)
}

// mustParse reports whether the file is damaged if it is in no known format.
func (e *entry) mustParse() bool {
	return claimsFormat(e.Path, ".safetensors") || claimsFormat(e.Path, ".gguf") || claimsFormat(e.Path, ".json")
}

// checkStandIn recognises what failed downloads leave in place of a file, and
// reports whether it found one.
func (e *entry) checkStandIn(r *reader, head []byte) bool {
	const pointer = "a Git LFS pointer, not the file that it stands for"
	otherPointer := pointerNote(head, e.Size)
	switch {
	case isLFSPointer(head, e.Size) && !e.expectsWeights():
		e.plain(pointer)
	case isLFSPointer(head, e.Size):
		e.damaged(pointer, adviceLFS)
	case otherPointer != "" && e.mustParse():
		e.damaged(otherPointer, adviceFetch)
	case otherPointer != "":
		e.plain(otherPointer)
	case !e.expectsWeights():
		return false
	case e.Size == 0 && e.listedBy == nil && e.isDistcp():
		// A rank with nothing to save writes an empty file.
	case e.Size == 0:
		e.damaged("the file is empty", adviceFetch)
	case isHTML(head):
		e.damaged("a web page, not weights", adviceHTML)
	case r.zeros(max(e.Size-4096, 0), min(e.Size, 4096)) && r.zeros(0, e.Size):
		e.damaged("the file holds only zeros, as an unfinished download does", adviceFetch)
	default:
		return false
	}
	return true
}

func isLFSPointer(head []byte, size int64) bool {
	return size < 1024 && bytes.HasPrefix(head, []byte("version https://")) && bytes.Contains(head, []byte("\noid sha256:"))
}

func isHTML(head []byte) bool {
	text := bytes.ToLower(bytes.TrimLeft(bytes.TrimPrefix(head, []byte("\xef\xbb\xbf")), " \t\r\n"))
	return bytes.HasPrefix(text, []byte("<!doctype html")) || bytes.HasPrefix(text, []byte("<html"))
}

// checkZeroedData recognises a download that wrote the header into a
// preallocated file and got no further.
func (e *entry) checkZeroedData(r *reader) {
	tensors := e.file.Tensors
	// These probes settle nearly every real file, and never change the answer.
	const probes, probeSize = 16, 512
	for i := 0; i < len(tensors); i += 1 + len(tensors)/probes {
		t := tensors[i]
		if !r.zeros(t.Offset+t.Size/2, min(t.Size/2, probeSize)) {
			return
		}
	}
	if !e.shouldHoldValues() {
		return
	}
	for _, t := range tensors {
		if !r.zeros(t.Offset, t.Size) {
			return
		}
	}
	e.damaged("the header is sound but every tensor holds only zeros, as in an unfinished download", adviceFetch)
}

// shouldHoldValues reports whether it is implausible that the file was saved
// with nothing but zeros.
func (e *entry) shouldHoldValues() bool {
	if e.file.Format != formatSafetensors && e.file.Format != formatGGUF {
		return false // PyTorch's formats have structure among the data, which parsing has checked
	}
	if startsAtZero.MatchString(lowerBase(e.Path)) {
		return false
	}
	var count, size int64
	for _, t := range e.file.Tensors {
		if t.Size > 0 && !startsAtZero.MatchString(t.Names[0]) {
			count++
			size += t.Size
		}
	}
	_, _, isShard := splitShard(e.Path)
	if isShard || e.listedBy != nil {
		return size >= minZeroedShard
	}
	return count >= 2 && size >= minZeroedFile
}
