package release

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"mstore/internal/attest/manifest"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/scan"
	"mstore/merkle"
)

// Checked is the outcome of [Verify].
type Checked struct {
	manifest.Report
	Root  merkle.ID // what the release says that it holds; zero if that cannot be read
	Bytes int64     // of the assets
}

func (c *Checked) problem(file, format string, args ...any) {
	c.Problems = append(c.Problems, manifest.Problem{File: file, Reason: fmt.Sprintf(format, args...)})
}

// Verify holds the assets in dir to their checksums, and then derives the
// manifest again from the tar. It unpacks nothing. root, if set, is what the release must hold.
func Verify(ctx context.Context, dir string, root *merkle.ID, progress work.Progress) (*Checked, error) {
	if err := refuseFile(dir); err != nil {
		return nil, err
	}
	c := &Checked{}
	sums, err := manifest.Read(filepath.Join(dir, manifest.ReleaseSums))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = fmt.Errorf("%s is not a whole release: it has no %s", dir, manifest.ReleaseSums)
		return nil, fault.WithHint(err, "download all of the release's files into one folder")
	case errors.Is(err, fault.ErrCorrupt):
		c.problem(manifest.ReleaseSums, "it is not a list of checksums: download it again")
		return c, nil
	case err != nil:
		return nil, err
	}
	sizes, err := c.checkAssets(ctx, dir, sums.Files, progress)
	if err != nil || len(c.Problems) > 0 {
		return c, err
	}
	if _, listed := sizes[manifest.ReleaseManifest]; !listed {
		c.problem(manifest.ReleaseSums, "it does not list %s, so it is not a release's", manifest.ReleaseManifest)
		return c, nil
	}
	claim, err := manifest.Read(filepath.Join(dir, manifest.ReleaseManifest))
	if err != nil {
		return nil, err
	}
	if claim.Release == nil || !soundFolders(claim.Release) {
		c.problem(manifest.ReleaseManifest, "it is not a release's manifest")
		return c, nil
	}
	c.Root = claim.Root
	if root != nil && *root != c.Root {
		c.problem("", "the release is of another root, %s", c.Root)
	}
	archive, err := c.join(dir, claim.Release.Name, sizes)
	if err != nil || len(c.Problems) > 0 {
		return c, err
	}
	described, _, err := manifest.ReadText(filepath.Join(dir, manifest.ReleaseManifest), manifest.MaxSize, "a manifest")
	if err != nil {
		return nil, err
	}
	inputs, err := c.readTar(archive, &claim.Manifest, described)
	if err != nil || len(c.Problems) > 0 {
		return c, err
	}
	if err := c.checkFiles(ctx, claim, inputs, progress); err != nil {
		return c, err
	}
	if root == nil && len(c.Problems) == 0 {
		c.Notes = append(c.Notes, "this shows that the release is whole, not that it is the one you want: --root checks that")
	}
	return c, c.noteOtherFiles(dir, sizes)
}

// noteOtherFiles names what lies beside the assets.
func (c *Checked) noteOtherFiles(dir string, assets map[string]int64) error {
	entries, err := os.ReadDir(dir)
	var others []string
	for _, e := range entries {
		_, listed := assets[e.Name()]
		if !listed && e.Name() != manifest.ReleaseSums {
			others = append(others, e.Name())
		}
	}
	if len(others) > 0 {
		c.Notes = append(c.Notes, "what is no part of the release was not checked: "+scan.Some(others))
	}
	return err
}

func soundFolders(r *manifest.Release) bool {
	return fs.ValidPath(r.Name) && r.Name != "." && !strings.ContainsAny(r.Name, `/\`) && (r.Folder == r.Name || r.Folder == r.Name+"/files")
}

// checkAssets returns the size of each listed file.
func (c *Checked) checkAssets(ctx context.Context, dir string, assets []manifest.File, progress work.Progress) (map[string]int64, error) {
	sizes, reasons := map[string]int64{}, make([]string, len(assets))
	for i, a := range assets {
		switch info, err := os.Stat(filepath.Join(dir, a.Path)); {
		case errors.Is(err, fs.ErrNotExist), err == nil && !info.Mode().IsRegular():
			reasons[i] = "missing: download it"
		case err != nil:
			return nil, err
		default:
			sizes[a.Path], c.Bytes = info.Size(), c.Bytes+info.Size()
		}
	}
	meter := progress.Start("checking the parts", c.Bytes)
	err := work.Each(ctx, len(assets), func(_ *struct{}, i int) error {
		if reasons[i] != "" {
			return nil
		}
		sum, err := manifest.SumFile(ctx, filepath.Join(dir, assets[i].Path), meter)
		if sum != assets[i].SHA256 {
			reasons[i] = "changed or incomplete: download it again"
		}
		return err
	})
	for i, reason := range reasons {
		if reason != "" {
			c.problem(assets[i].Path, "%s", reason)
		}
	}
	return sizes, err
}

// join returns what `cat NAME.tar.part-*` gives, which must be the listed parts and no others.
func (c *Checked) join(dir, name string, sizes map[string]int64) (*io.SectionReader, error) {
	entries, err := os.ReadDir(dir)
	j, end := &joined{}, int64(0)
	for _, e := range entries {
		switch size, listed := sizes[e.Name()]; {
		case !strings.HasPrefix(e.Name(), name+partInfix):
		case !listed:
			c.problem(e.Name(), "extra: it is named like a part, but is none; remove it")
		default:
			j.paths, j.starts = append(j.paths, filepath.Join(dir, e.Name())), append(j.starts, end)
			end += size
		}
	}
	if len(j.paths) == 0 && len(c.Problems) == 0 {
		c.problem(manifest.ReleaseSums, "it lists no parts; check an unpacked release with `mstore verify PATH --manifest %s`", manifest.ReleaseManifest)
	}
	j.starts = append(j.starts, end)
	return io.NewSectionReader(j, 0, end), err
}

func (c *Checked) checkFiles(ctx context.Context, claim *manifest.Claim, inputs []scan.Input, progress work.Progress) error {
	// The origin is no path, so that nothing on disk can stand in for a member.
	l, err := scan.ListInputs(ctx, os.DevNull, inputs, scan.ListOptions{AllowDamaged: true, Scheme: claim.Scheme})
	if err != nil {
		return err
	}
	match, err := claim.Match(ctx, l)
	if err != nil {
		return err
	}
	got, err := manifest.Scan(ctx, l, manifest.Needs{Tensors: true}, scan.Visitor{}, progress.Start("checking the files", l.Size()))
	if err == nil {
		c.Report = match.Compare(got)
	}
	return err
}
