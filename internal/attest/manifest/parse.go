package manifest

import (
	"bytes"
	"cmp"
	"errors"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"mstore/internal/lib/fault"
)

// Read reads a manifest in any of the formats.
func Read(path string) (*Claim, error) {
	data, info, err := ReadText(path, MaxSize, "a manifest")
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
		Envelope   *struct{}      `json:"dsseEnvelope"`
	}
	switch err := Unmarshal(data, &keys); {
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
