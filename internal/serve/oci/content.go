package oci

import (
	"encoding/json"
	"io"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"mstore/internal/repo"
	"mstore/merkle"
)

const digestHeader = "Docker-Content-Digest"

// A content is what a digest stands for: a file of a version, or a document about one.
type content struct {
	repo.File // a document has only a size and a SHA-256
	root      merkle.ID
	mediaType string
	// write makes a document again each time, so that a version of many files takes no memory. It is nil for a file.
	write  func(view *repo.View, out *jsonWriter) error
	memory int // that write holds on to
}

// newDocument measures what write makes.
func newDocument(view *repo.View, root merkle.ID, mediaType string, write func(*repo.View, *jsonWriter) error) (content, error) {
	hash := merkle.NewHash()
	out := &jsonWriter{w: hash}
	err := write(view, out)
	return content{File: repo.File{Size: out.size, SHA256: merkle.ID(hash.Sum(nil))}, root: root, mediaType: mediaType, write: write}, err
}

// newSmallDocument keeps the JSON of a value.
func newSmallDocument[T any](root merkle.ID, mediaType string, value T) content {
	text := marshalled(value)
	document, _ := newDocument(nil, root, mediaType, func(_ *repo.View, out *jsonWriter) error { // which cannot fail
		out.text(text)
		return nil
	})
	document.memory = len(text)
	return document
}

func (c content) isManifest() bool {
	return c.mediaType == v1.MediaTypeImageManifest || c.mediaType == dockerManifest
}

func digestOf(sum merkle.ID) digest.Digest { return digest.NewDigestFromBytes(digest.SHA256, sum[:]) }

func describe(mediaType string, f repo.File) v1.Descriptor {
	return v1.Descriptor{MediaType: mediaType, Digest: digestOf(f.SHA256), Size: f.Size}
}

// A jsonWriter writes JSON piece by piece. Its first error sticks.
type jsonWriter struct {
	w          io.Writer
	size       int64
	needsComma bool
	err        error
}

func (out *jsonWriter) text(s string) {
	if out.err == nil {
		_, out.err = io.WriteString(out.w, s)
	}
	out.size, out.needsComma = out.size+int64(len(s)), false
}

// item writes the next item of a list.
func (out *jsonWriter) item(s string) {
	if out.needsComma {
		out.text(",")
	}
	out.text(s)
	out.needsComma = true
}

func marshalled[T any](value T) string {
	data, _ := json.Marshal(value) // documents hold only strings and integers
	return string(data)
}
