// Package release writes a version as a reproducible tar in parts, which cat,
// tar and sha256sum can use, and checks such a release.
package release

import (
	"archive/tar"
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"mstore/internal/attest/manifest"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/parts"
	"mstore/internal/lib/text"
	"mstore/internal/lib/work"
	"mstore/internal/repo/backend"
	"mstore/internal/scan"
	"mstore/merkle"
)

const (
	partInfix = ".tar.part-"
	maxParts  = 10_000
	blockSize = 512 // tar's
	// fixedTime is 2000-01-01. GNU tar warns of every file that has the time 0.
	fixedTime = 946684800
)

// NameOf returns what a model's release is called.
func NameOf(model string) string { return strings.ReplaceAll(model, "/", "--") }

// CheckFree refuses a folder that has any file of a release of this name.
func CheckFree(dir, name string) error {
	if err := refuseFile(dir); err != nil {
		return err
	}
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	for _, e := range entries {
		if isOwnFile(e.Name()) || strings.HasPrefix(e.Name(), name+partInfix) {
			err := fault.Errorf(fault.ErrConflict, "%s is in the way, and a release overwrites nothing", filepath.Join(dir, e.Name()))
			return fault.WithHint(err, "choose another folder, or remove the earlier release")
		}
	}
	return nil
}

func refuseFile(dir string) error {
	info, err := os.Stat(dir)
	if err == nil && !info.IsDir() {
		return fault.Errorf(fault.ErrUsage, "%s is a file: name the release's folder", dir)
	}
	return nil
}

// isOwnFile ignores case, as some file systems do.
func isOwnFile(name string) bool {
	return strings.EqualFold(name, manifest.ReleaseManifest) || strings.EqualFold(name, manifest.ReleaseSums)
}

// Write makes a release in dir of the inputs, which m describes, and reads it
// back. It returns the files that it wrote. If it fails, it leaves none of them.
func Write(ctx context.Context, dir, name string, m manifest.Manifest, inputs []scan.Input, split int64, progress work.Progress) (assets []parts.Part, err error) {
	members, described, err := layOut(name, m, inputs)
	if err != nil {
		return nil, err
	}
	size, err := sizeOfTar(members)
	if err != nil {
		return nil, err
	}
	count := (size-1)/split + 1
	if count > maxParts {
		return nil, fault.Errorf(fault.ErrUsage, "parts of %s would number %d, and the limit is %d", text.Bytes(split), count, maxParts)
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, err
	}

	digits := max(2, len(strconv.FormatInt(count-1, 10)))
	tarParts := parts.NewWriter(dir, split, func(i int) string { return fmt.Sprintf("%s%s%0*d", name, partInfix, digits, i) })
	manifestFile, sumsFile := oneFile(dir, manifest.ReleaseManifest), oneFile(dir, manifest.ReleaseSums)
	defer func() {
		if err != nil {
			sumsFile.Discard()
			manifestFile.Discard()
			tarParts.Discard()
		}
	}()
	// The checksums come last, so that a release that was cut short has none.
	for _, step := range []func() error{
		func() error { return writeTar(ctx, tarParts, members, progress.Start("writing", size)) },
		tarParts.Close,
		func() error { return put(manifestFile, described) },
		func() error { return put(sumsFile, sumsOf(slices.Concat(tarParts.Parts, manifestFile.Parts))) },
		func() error { return backend.SyncDir(dir) },
		func() error { return readBack(ctx, dir, m.Root, progress) },
	} {
		if err := step(); err != nil {
			return nil, fmt.Errorf("write the release in %s: %w", dir, err)
		}
	}
	return slices.Concat(tarParts.Parts, manifestFile.Parts, sumsFile.Parts), nil
}

// layOut returns the tar's members, and the manifest as the release has it.
func layOut(name string, m manifest.Manifest, inputs []scan.Input) (members []scan.Input, described []byte, err error) {
	m.Release = &manifest.Release{Name: name, Folder: name}
	if slices.ContainsFunc(m.Files, func(f manifest.File) bool {
		top, _, _ := strings.Cut(f.Path, "/")
		return isOwnFile(top)
	}) {
		m.Release.Folder += "/files" // out of the way of the release's own
	}
	if described, err = m.Encode(); err != nil {
		return nil, nil, err
	}
	members = []scan.Input{
		inMemory(name+"/"+manifest.ReleaseManifest, described),
		inMemory(name+"/"+manifest.ReleaseSums, innerSums(&m, described)),
	}
	for _, in := range inputs {
		in.Name = m.Release.Folder + "/" + in.Name
		members = append(members, in)
	}
	return members, described, nil
}

// oneFile returns a Writer that never starts a second part.
func oneFile(dir, name string) *parts.Writer {
	return parts.NewWriter(dir, math.MaxInt64, func(int) string { return name })
}

func put(w *parts.Writer, data []byte) error {
	_, err := w.Write(data)
	return errors.Join(err, w.Close())
}

func readBack(ctx context.Context, dir string, root merkle.ID, progress work.Progress) error {
	checked, err := Verify(ctx, dir, &root, progress)
	if err != nil || len(checked.Problems) == 0 {
		return err
	}
	err = fault.Errorf(fault.ErrCorrupt, "it did not read back as it was written: %s", checked.Problems[0])
	return fault.WithHint(err, "check the disk, or choose another one")
}

func sumsOf(assets []parts.Part) []byte {
	files := make([]manifest.File, len(assets))
	for i, a := range assets {
		files[i] = manifest.File{Path: a.Name, SHA256: a.SHA256}
	}
	return manifest.EncodeSums(files)
}

// innerSums lists all else that is in the top folder.
func innerSums(m *manifest.Manifest, described []byte) []byte {
	files := []manifest.File{{Path: manifest.ReleaseManifest, SHA256: merkle.Sum(described)}}
	for _, f := range m.Files {
		f.Path = strings.TrimPrefix(m.Release.Folder+"/"+f.Path, m.Release.Name+"/")
		files = append(files, f)
	}
	return manifest.EncodeSums(files)
}

func inMemory(name string, data []byte) scan.Input {
	open := func(context.Context) (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }
	return scan.Input{Name: name, Size: int64(len(data)), Open: open}
}

// headerOf gives a ustar header, with PAX records only where a name or size needs them.
func headerOf(in scan.Input) *tar.Header {
	h := &tar.Header{Typeflag: tar.TypeReg, Name: in.Name, Size: in.Size, Mode: 0o644, ModTime: time.Unix(fixedTime, 0), Format: tar.FormatPAX}
	if in.Executable {
		h.Mode = 0o755
	}
	return h
}

func sizeOfTar(members []scan.Input) (int64, error) {
	size := int64(2 * blockSize)
	for _, in := range members {
		var header bytes.Buffer
		if err := tar.NewWriter(&header).WriteHeader(headerOf(in)); err != nil {
			return 0, fmt.Errorf("%q: %w", in.Name, err)
		}
		size += int64(header.Len()) + (in.Size+blockSize-1)/blockSize*blockSize
	}
	return size, nil
}

func writeTar(ctx context.Context, to io.Writer, members []scan.Input, meter *work.Meter) error {
	buffered := bufio.NewWriterSize(metered{to, meter}, 256<<10)
	w, buf := tar.NewWriter(buffered), make([]byte, 1<<20)
	for _, in := range members {
		if err := w.WriteHeader(headerOf(in)); err != nil {
			return err
		}
		r, err := in.Open(ctx)
		if err != nil {
			return err
		}
		_, err = io.CopyBuffer(w, r, buf)
		if err = errors.Join(err, r.Close()); err != nil {
			return fmt.Errorf("%q: %w", in.Name, err)
		}
	}
	if err := w.Close(); err != nil {
		return err
	}
	return buffered.Flush()
}

type metered struct {
	io.Writer
	meter *work.Meter
}

func (m metered) Write(p []byte) (int, error) {
	defer m.meter.Add(int64(len(p)))
	return m.Writer.Write(p)
}
