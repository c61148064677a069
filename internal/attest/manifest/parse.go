package manifest

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/text"
)

// ReadText returns a file of at most [MaxSize] bytes in UTF-8, whatever byte order mark it has.
func ReadText(path string) ([]byte, fs.FileInfo, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, nil, fault.WithHint(err, "check the path")
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, nil, err
	} else if info.IsDir() {
		return nil, nil, fault.Errorf(fault.ErrUsage, "%s is a folder: name a file", path)
	}
	if info.Size() <= MaxSize { // a pipe has no size, and UTF-16 may grow
		data, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), MaxSize+1))
		if err != nil || len(data) <= MaxSize {
			return data, info, err
		}
	}
	return nil, nil, fault.Errorf(fault.ErrUsage, "%s is over %s, which is too large for a manifest, signature, key or proof", path, text.Bytes(MaxSize))
}

// Read reads a manifest in any of the formats.
func Read(path string) (*Claim, error) {
	data, info, err := ReadText(path)
	if err != nil {
		return nil, err
	}
	c, err := Parse(data)
	if err != nil {
		err = fault.Errorf(fault.ErrCorrupt, "%s cannot be used as a manifest: %w", path, err)
		return nil, fault.WithHint(err, "give a file that `mstore manifest` or sha256sum wrote")
	}
	c.Origin = info
	return c, nil
}

// Parse is [Read] for text in memory. It tells the formats apart by content.
func Parse(data []byte) (*Claim, error) {
	if !bytes.HasPrefix(bytes.TrimSpace(data), []byte("{")) {
		return parseSums(data)
	}
	var keys struct {
		Format     jsontext.Value `json:"format"`
		MerkleRoot jsontext.Value `json:"merkle_root"`
		Envelope   jsontext.Value `json:"dsseEnvelope"`
	}
	switch err := json.Unmarshal(data, &keys); {
	case err != nil:
		return nil, err
	case keys.MerkleRoot != nil:
		return parseSidecar(data)
	case keys.Envelope != nil:
		return nil, fault.WithHint(errors.New("it is a signature"), "give it with --signature, and its public key with --key")
	case keys.Format == nil:
		return nil, errors.New(`it is JSON with neither a "format" nor a "merkle_root"`)
	}
	return parseManifest(data)
}

func parseManifest(data []byte) (*Claim, error) {
	c := &Claim{Called: "the manifest"}
	err := json.Unmarshal(data, &c.Manifest)
	if err == nil {
		return c, c.Check()
	}
	// A later format or scheme may give the other keys other types, and is then the thing to report.
	var head struct {
		Format string `json:"format"`
		Scheme int    `json:"scheme"`
	}
	if json.Unmarshal(data, &head) == nil {
		err = cmp.Or(checkFormat(head.Format, head.Scheme), err)
	}
	return nil, err
}
