// Package signing writes and checks OpenSSF Model Signing bundles that are made
// with an ECDSA key: a Sigstore bundle, around a DSSE envelope, around an in-toto
// statement that lists each file's SHA-256.
package signing

import (
	"crypto/ecdsa"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"mstore/internal/attest/manifest"
	"mstore/internal/lib/fault"
	"mstore/merkle"
)

const (
	bundleType    = "application/vnd.dev.sigstore.bundle.v0.3+json"
	payloadType   = "application/vnd.in-toto+json"
	statementType = "https://in-toto.io/Statement/v1"
	predicateType = "https://model_signing/signature/v1.0"
)

// ErrRejected is wrapped by the error about a bundle that the key did not sign.
var ErrRejected = errors.New("the signature is not valid")

// gitPaths are never signed: the reference verifier skips them, and would call them missing.
func gitPaths() []string { return []string{".git", ".gitattributes", ".github", ".gitignore"} }

type bundle struct {
	MediaType string `json:"mediaType"`
	Material  struct {
		PublicKey struct {
			Hint string `json:"hint"`
		} `json:"publicKey"`
		TlogEntries []struct{} `json:"tlogEntries"`
	} `json:"verificationMaterial"`
	Envelope struct {
		Payload     []byte      `json:"payload"`
		PayloadType string      `json:"payloadType"`
		Signatures  []signature `json:"signatures"`
	} `json:"dsseEnvelope"`
}

type signature struct {
	Sig   []byte `json:"sig"`
	KeyID string `json:"keyid"`
}

type statement struct {
	Type          string    `json:"_type"`
	Subject       []subject `json:"subject"`
	PredicateType string    `json:"predicateType"`
	Predicate     struct {
		Serialization struct {
			Method        string   `json:"method"`
			HashType      string   `json:"hash_type"`
			AllowSymlinks bool     `json:"allow_symlinks"`
			IgnorePaths   []string `json:"ignore_paths"`
		} `json:"serialization"`
		Resources []resource `json:"resources"`
		// Manifest is mstore's addition. It signs the root and the labels, and lets a
		// change be pinned to its tensor. Other verifiers pass over it.
		Manifest jsontext.Value `json:"mstore,omitzero"`
	} `json:"predicate"`
}

type subject struct {
	Name   string `json:"name"`
	Digest struct {
		SHA256 string `json:"sha256"`
	} `json:"digest"`
}

type resource struct {
	Name      string `json:"name"`
	Algorithm string `json:"algorithm"`
	Digest    string `json:"digest"`
}

// Sign returns the bundle for a version, and the files that it leaves out. With
// lone, the version is a file and not a folder. name is for people, and is never
// checked. Equal input gives equal bytes.
func Sign(m *manifest.Manifest, name string, lone bool, key *ecdsa.PrivateKey) (data []byte, unsigned []string, err error) {
	s := statement{Type: statementType, PredicateType: predicateType, Subject: []subject{{Name: strings.ToValidUTF8(name, "\uFFFD")}}}
	how := &s.Predicate.Serialization
	// No version has a download's own records, but the folder that it is checked in may.
	how.Method, how.HashType, how.IgnorePaths = "files", "sha256", append(gitPaths(), ".cache/huggingface")
	skipped, all := manifest.Claim{Uncovered: gitPaths()}, merkle.NewHash()
	for _, f := range m.Files {
		if lone {
			f.Path = manifest.AnyFile
		}
		if skipped.LeavesOut(f.Path) {
			unsigned = append(unsigned, f.Path)
			continue
		}
		s.Predicate.Resources = append(s.Predicate.Resources, resource{f.Path, "sha256", f.SHA256.String()})
		all.Write(f.SHA256[:])
	}
	if len(s.Predicate.Resources) == 0 {
		return nil, nil, fault.WithHint(errors.New("there is nothing to sign but git's own files"), "name the model's folder, and check the filters")
	}
	s.Subject[0].Digest.SHA256 = merkle.ID(all.Sum(nil)).String()
	if s.Predicate.Manifest, err = m.Encode(); err != nil {
		return nil, nil, err
	}
	payload, err := json.Marshal(s)
	if err == nil {
		data, err = seal(payload, key)
	}
	return data, unsigned, err
}

func seal(payload []byte, key *ecdsa.PrivateKey) (data []byte, err error) {
	b := bundle{MediaType: bundleType}
	if b.Material.PublicKey.Hint, err = hintOf(&key.PublicKey); err != nil {
		return nil, err
	}
	b.Envelope.Payload, b.Envelope.PayloadType = payload, payloadType
	sig, err := key.Sign(nil, b.digest(&key.PublicKey), hashOf(&key.PublicKey)) // nil asks for RFC 6979
	if err != nil {
		return nil, err
	}
	b.Envelope.Signatures = []signature{{Sig: sig}}
	data, err = json.Marshal(b)
	return append(data, '\n'), err
}

// digest hashes DSSE's pre-authentication encoding of the envelope.
func (b *bundle) digest(key *ecdsa.PublicKey) []byte {
	h, e := hashOf(key).New(), &b.Envelope
	h.Write(fmt.Appendf(nil, "DSSEv1 %d %s %d ", len(e.PayloadType), e.PayloadType, len(e.Payload)))
	h.Write(e.Payload)
	return h.Sum(nil)
}

// IsBundle reports whether data has the form of a signature.
func IsBundle(data []byte) bool {
	var b bundle
	return manifest.Unmarshal(data, &b) == nil && len(b.Envelope.Signatures) > 0
}

// Open checks a bundle's signature, and only then reads what it claims.
func Open(data []byte, key *ecdsa.PublicKey) (*manifest.Claim, error) {
	var b bundle
	if err := manifest.Unmarshal(data, &b); err != nil {
		return nil, err
	}
	if b.Envelope.PayloadType != payloadType || len(b.Envelope.Signatures) == 0 {
		return nil, errors.New("it is not a Sigstore bundle with a signed in-toto statement")
	}
	hint, err := hintOf(key)
	if err != nil {
		return nil, err
	}
	if !ecdsa.VerifyASN1(key, b.digest(key), b.Envelope.Signatures[0].Sig) {
		named := b.Material.PublicKey.Hint
		if named != "" && named != hint {
			return nil, fmt.Errorf("%w: it was made with another key", ErrRejected)
		}
		return nil, fmt.Errorf("%w: this key did not sign it, or it has been altered since", ErrRejected)
	}
	c, err := parseStatement(b.Envelope.Payload)
	if err == nil && len(b.Material.TlogEntries) > 0 {
		c.Unchecked = append(c.Unchecked, "the signature's entries in a transparency log were not checked")
	}
	return c, err
}

func parseStatement(payload []byte) (*manifest.Claim, error) {
	var s statement
	how := &s.Predicate.Serialization
	switch err := manifest.Unmarshal(payload, &s); {
	case err != nil:
		return nil, fmt.Errorf("its statement: %w", err)
	case s.Type != statementType || s.PredicateType != predicateType || len(s.Subject) != 1:
		return nil, fmt.Errorf("its statement is of type %.80q, not one model's %q", s.PredicateType, predicateType)
	case how.Method != "files" || how.HashType != "sha256":
		return nil, fmt.Errorf("it hashes %.20q with %.20q, and mstore checks only whole files with SHA-256", how.Method, how.HashType)
	}
	c, all := &manifest.Claim{Called: "the signature", Uncovered: gitPaths(), NoCodeIn: gitPaths()}, merkle.NewHash()
	for _, p := range how.IgnorePaths {
		c.Uncovered = append(c.Uncovered, path.Clean(p))
	}
	for _, r := range s.Predicate.Resources {
		sum, err := merkle.ParseID(r.Digest)
		if err != nil || r.Algorithm != "sha256" {
			return nil, fmt.Errorf("it has no SHA-256 for %.200q", r.Name)
		}
		c.Files = append(c.Files, manifest.File{Path: r.Name, Size: manifest.UnknownSize, SHA256: sum})
		all.Write(sum[:])
	}
	if sum, _ := merkle.ParseID(s.Subject[0].Digest.SHA256); sum != merkle.ID(all.Sum(nil)) {
		return nil, errors.New("its subject's digest is not that of its files")
	}
	var err error
	if c.Files, err = manifest.SortFiles(c.Files); err != nil {
		return nil, err
	}
	return c, refine(c, s.Predicate.Manifest)
}

// refine adds what mstore's own manifest says of the signed files. One in a
// format or scheme that this mstore does not know is passed over, as other verifiers do.
func refine(c *manifest.Claim, data jsontext.Value) error {
	var m manifest.Manifest
	if data == nil || json.Unmarshal(data, &m) != nil || m.Check() != nil {
		return nil
	}
	lone, signed := c.Files[0].Path == manifest.AnyFile, slices.Clone(m.Files)
	if !lone {
		signed = slices.DeleteFunc(signed, func(f manifest.File) bool { return c.LeavesOut(f.Path) })
	}
	if !slices.EqualFunc(signed, c.Files, func(a, b manifest.File) bool { return a.SHA256 == b.SHA256 && (lone || a.Path == b.Path) }) {
		return errors.New("its two lists of files disagree")
	}
	if len(signed) < len(m.Files) {
		c.Optional = slices.DeleteFunc(m.Files, func(f manifest.File) bool { return !c.LeavesOut(f.Path) })
		m.Root, m.Files = merkle.ID{}, signed // the root covers files that need not be there
	}
	c.Manifest = m
	return nil
}
