package store

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"slices"

	"mstore/internal/attest/manifest"
	"mstore/internal/attest/signing"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/text"
	"mstore/internal/lib/work"
	"mstore/internal/scan"
	"mstore/merkle"
)

// A Format is a kind of document that vouches for a version. docs/attestation.md specifies each.
type Format string

// The formats.
const (
	FormatManifest   Format = "mstore"      // canonical JSON with the root, labels, files and tensors
	FormatSHA256Sums Format = "sha256sums"  // for sha256sum -c
	FormatMerkleJSON Format = "merkle-json" // OpenVerifiableLLM's sidecar, for one file
	FormatSignature  Format = "signature"   // an OpenSSF Model Signing bundle
)

// AttestOptions adjust [Attest] and [Version.Attest].
type AttestOptions struct {
	ReadOptions        // a Version takes no Filter
	Format      Format // FormatManifest if empty
	File        string // for FormatMerkleJSON; by default the only file, or the only one with tensors
	ChunkSize   int64  // for FormatMerkleJSON; 1 MiB if 0
	Key         string // for FormatSignature: the path of an ECDSA private key in PEM
	// Output is the file that the document will be written to, if it exists. It is no part of the version.
	Output fs.FileInfo
}

// An Attestation is a document about a version.
type Attestation struct {
	Root   merkle.ID `json:"root"`
	SHA256 merkle.ID `json:"sha256"` // of Data
	Data   []byte    `json:"-"`
	Notes  []string  `json:"notes,omitempty"`
}

// Attest reads a file or folder once, and describes it. It needs no store.
func Attest(ctx context.Context, path string, opts AttestOptions) (*Attestation, error) {
	a, err := newAttester(opts)
	if err != nil {
		return nil, err
	}
	listOpts := opts.list()
	if opts.Output != nil {
		listOpts.Beside = []fs.FileInfo{opts.Output}
	}
	listing, err := scan.List(ctx, path, listOpts)
	if err == nil {
		err = listing.CheckNotEmpty()
	}
	if err == nil {
		err = a.choose(listing)
	}
	if err != nil {
		return nil, err
	}
	got, err := manifest.Scan(ctx, listing, a.needs, scan.Visitor{}, work.Progress(opts.Progress).Start("hashing", listing.Size()))
	if err != nil {
		return nil, err
	}
	whole, _ := filepath.Abs(path) // it only names the model, for people
	return a.encode(got, filepath.Base(whole), listing.Lone, listing.Notes)
}

// Attest describes the version. It takes nothing on trust: it reads every byte,
// and fails unless they give the version's root.
func (v *Version) Attest(opts AttestOptions) (*Attestation, error) {
	a, err := newAttester(opts)
	if err != nil {
		return nil, err
	}
	if len(opts.Filter.Include)+len(opts.Filter.Exclude) > 0 {
		return nil, fault.Errorf(ErrUsage, "filters apply to a path, and %s is a whole version", v.opened().Called)
	}
	_, listing, err := v.listing(v.opened().Context)
	if err == nil {
		err = a.choose(listing)
	}
	if err != nil {
		return nil, err
	}
	got, err := v.derive(listing, a.needs, opts.Progress)
	if err != nil {
		return nil, err
	}
	return a.encode(got, cmp.Or(v.opened().Model, "model"), false, nil)
}

// listing parses the version's files afresh. If only that fails, it still returns the tree.
func (v *Version) listing(ctx context.Context) (*merkle.Version, *scan.Listing, error) {
	tree, err := v.Tree()
	if err != nil {
		return nil, nil, err
	}
	o := v.opened()
	listing, err := scan.ListInputs(ctx, o.Called, scan.InputsOf(o.Source, tree, o.About.Executables), scan.ListOptions{AllowDamaged: true, Scheme: tree.Scheme})
	if err != nil {
		return tree, nil, fmt.Errorf("%s: %w", o.Called, err)
	}
	return tree, listing, nil
}

// derive builds the tree again from the bytes. A tree that came from another
// host may misname its tensors or misstate a file's SHA-256, though every chunk is sound.
func (v *Version) derive(l *scan.Listing, needs manifest.Needs, progress work.Progress) (*manifest.Reading, error) {
	got, err := manifest.Scan(v.opened().Context, l, needs, scan.Visitor{}, progress.Start("hashing", l.Size()))
	if err != nil {
		return nil, err
	}
	if got.Root != v.Root {
		return nil, fault.Errorf(ErrCorrupt, "%s has the root %s, but its bytes give %s", v.opened().Called, v.Root, got.Root)
	}
	got.Labels = v.Labels
	return got, nil
}

type attester struct {
	AttestOptions
	needs manifest.Needs
	key   *ecdsa.PrivateKey
}

// newAttester refuses bad options before anything large is read.
func newAttester(opts AttestOptions) (a *attester, err error) {
	opts.Format = cmp.Or(opts.Format, FormatManifest)
	a = &attester{AttestOptions: opts}
	switch {
	case !slices.Contains([]Format{FormatManifest, FormatSHA256Sums, FormatMerkleJSON, FormatSignature}, a.Format):
		err = fault.Errorf(ErrUsage, "%q is not a format: use %s, %s or %s", a.Format, FormatManifest, FormatMerkleJSON, FormatSHA256Sums)
	case a.Format != FormatMerkleJSON && (a.File != "" || a.ChunkSize != 0):
		err = fault.Errorf(ErrUsage, "--file and --chunk-size go with --format %s", FormatMerkleJSON)
	case a.ChunkSize < 0:
		err = fault.Errorf(ErrUsage, "a chunk size must be positive")
	case (a.Format == FormatSignature) != (a.Key != ""):
		err = fault.Errorf(ErrUsage, "a signature needs a private key, and nothing else takes one")
	case a.Format == FormatSignature:
		a.key, err = signing.ReadPrivateKey(a.Key)
	}
	a.needs.Tensors = a.Format == FormatManifest || a.Format == FormatSignature
	return a, err
}

// choose finds the file that a sidecar is for.
func (a *attester) choose(l *scan.Listing) error {
	if a.Format != FormatMerkleJSON {
		return nil
	}
	inputs := l.Inputs()
	if a.File != "" || len(inputs) > 1 {
		inputs = slices.DeleteFunc(inputs, func(in scan.Input) bool {
			if a.File != "" {
				return in.Name != path.Clean(filepath.ToSlash(a.File))
			}
			_, parsed, _ := l.Find(in.Name)
			return len(parsed.Tensors) == 0
		})
	}
	switch {
	case len(inputs) == 0 && a.File != "":
		return fault.WithHint(fault.Errorf(ErrNotFound, "%s has no file %q", l.Origin(), a.File), "`mstore show` lists the files")
	case len(inputs) != 1:
		return fault.WithHint(fault.Errorf(ErrUsage, "%s describes one file, and %s has several", a.Format, l.Origin()), "choose one with --file")
	}
	a.needs.Sidecar, a.needs.ChunkSize = inputs[0].Name, cmp.Or(a.ChunkSize, manifest.DefaultChunkSize)
	if manifest.CountChunks(inputs[0].Size, a.needs.ChunkSize) > manifest.MaxChunks {
		err := fault.Errorf(ErrUsage, "%s would have over %s", inputs[0].Where, text.Count(manifest.MaxChunks, "chunk"))
		return fault.WithHint(err, "choose a larger --chunk-size")
	}
	return nil
}

func (a *attester) encode(got *manifest.Reading, name string, lone bool, notes []string) (_ *Attestation, err error) {
	out := &Attestation{Root: got.Root, Notes: notes}
	switch a.Format {
	case FormatManifest:
		out.Data, err = got.Encode()
	case FormatSHA256Sums:
		out.Data = manifest.EncodeSums(got.Files)
	case FormatMerkleJSON:
		out.Data, err = got.Sidecar.Encode()
	case FormatSignature:
		var unsigned []string
		out.Data, unsigned, err = signing.Sign(&got.Manifest, name, lone, a.key)
		if len(unsigned) == 1 {
			out.Notes = append(out.Notes, fmt.Sprintf("%q is not covered: model signatures leave git's files out", unsigned[0]))
		} else if len(unsigned) > 1 {
			out.Notes = append(out.Notes, scan.Some(unsigned)+" are not covered: model signatures leave git's files out")
		}
	}
	if err != nil {
		return nil, err
	}
	if len(out.Data) > manifest.MaxSize {
		return nil, fmt.Errorf("the document would be over %s, the most that mstore reads back", text.Bytes(manifest.MaxSize))
	}
	out.SHA256 = merkle.Sum(out.Data)
	return out, nil
}
