package store

import (
	"cmp"
	"context"

	"mstore/internal/attest/manifest"
	"mstore/internal/attest/release"
	"mstore/internal/lib/fault"
	"mstore/merkle"
)

// defaultSplit is under GitHub's limit of 2 GiB for a release's asset.
const defaultSplit = 1_500_000_000

// ReleaseOptions adjust [Version.Release].
type ReleaseOptions struct {
	Split    int64 // the largest size of a part; 1.5 GB if 0
	Progress Progress
}

// An Asset is one file of a release.
type Asset struct {
	Name   string    `json:"name"`
	Size   int64     `json:"size"`
	SHA256 merkle.ID `json:"sha256"`
}

// Release writes a stored version into dir as a reproducible tar in parts, with
// a manifest and checksums, and reads them back. It overwrites nothing, and if
// it fails it leaves no file behind.
func (v *Version) Release(dir string, opts ReleaseOptions) ([]Asset, error) {
	o := v.opened()
	if o.Model == "" || opts.Split < 0 || dir == "" {
		return nil, fault.Errorf(ErrUsage, "a release needs a stored version, a folder and a positive size for its parts")
	}
	name := release.NameOf(o.Model)
	if err := release.CheckFree(dir, name); err != nil {
		return nil, err
	}
	_, listing, err := v.listing(o.Context)
	if err != nil {
		return nil, err
	}
	got, err := v.derive(listing, manifest.Needs{Tensors: true}, opts.Progress)
	if err != nil {
		return nil, err
	}
	written, err := release.Write(o.Context, dir, name, got.Manifest, listing.Inputs(), cmp.Or(opts.Split, defaultSplit), opts.Progress)
	if err != nil {
		return nil, err
	}
	assets := make([]Asset, len(written))
	for i, part := range written {
		assets[i] = Asset(part)
	}
	return assets, nil
}

// VerifyReleaseOptions adjust [VerifyRelease].
type VerifyReleaseOptions struct {
	Root     *merkle.ID // if not nil, the version that the release must hold
	Progress Progress
}

// VerifyRelease checks the release in dir without unpacking it.
// If the Verdict is OK, held is the version that it holds.
func VerifyRelease(ctx context.Context, dir string, opts VerifyReleaseOptions) (verdict *Verdict, held merkle.ID, err error) {
	checked, err := release.Verify(ctx, dir, opts.Root, opts.Progress)
	if err != nil {
		return nil, held, err
	}
	return verdictOf(checked.Report, checked.Bytes), checked.Root, nil
}
