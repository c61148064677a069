package release

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"sort"
	"strings"

	"mstore/internal/attest/manifest"
	"mstore/internal/scan"
	"mstore/internal/scan/container"
)

// maxTarProblems ends the reading of a tar of countless stray members.
const maxTarProblems = 1000

// joined reads parts as one file. It keeps none open, since there may be thousands.
type joined struct {
	paths  []string
	starts []int64 // of each part, and then the end
}

func (j *joined) ReadAt(p []byte, offset int64) (n int, err error) {
	for i := sort.Search(len(j.paths), func(i int) bool { return j.starts[i+1] > offset }); n < len(p); i++ {
		if i == len(j.paths) {
			return n, io.EOF
		}
		file, err := os.Open(j.paths[i])
		if err != nil {
			return n, err
		}
		at := offset + int64(n)
		read, err := file.ReadAt(p[n:][:min(int64(len(p)-n), j.starts[i+1]-at)], at-j.starts[i])
		_ = file.Close()
		n += read
		if err != nil {
			return n, err
		}
	}
	return n, nil
}

type section struct{ *io.SectionReader }

func (section) Close() error { return nil }

// readTar returns the version's files in the archive, and reports whatever else
// unpacking it would bring, beyond the release's own two files.
func (c *Checked) readTar(archive *io.SectionReader, m *manifest.Manifest, described []byte) (inputs []scan.Input, err error) {
	own := map[string][]byte{
		m.Release.Name + "/" + manifest.ReleaseManifest: described,
		m.Release.Name + "/" + manifest.ReleaseSums:     innerSums(m, described),
	}
	r, seen := tar.NewReader(archive), map[string]bool{}
	for {
		if len(c.Problems) == maxTarProblems {
			c.problem("", "the rest of the tar was not checked")
			return nil, nil
		}
		h, err := r.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if pathErr := (*fs.PathError)(nil); errors.As(err, &pathErr) {
			return nil, err
		} else if err != nil {
			c.problem("", "the parts do not join into a whole tar: %v", err)
			return nil, nil
		}
		offset, _ := archive.Seek(0, io.SeekCurrent) // which cannot fail
		open := func() section { return section{io.NewSectionReader(archive, offset, h.Size)} }
		name, inside := strings.CutPrefix(h.Name, m.Release.Folder+"/")
		_, listed := m.File(name)
		switch want := own[h.Name]; {
		case seen[h.Name]:
			c.problem(h.Name, "the tar has it twice")
		case !isPlain(h):
			c.problem(h.Name, "it is not a plain file in the tar")
		case want != nil:
			got, err := io.ReadAll(io.LimitReader(open(), int64(len(want))+1))
			if err != nil {
				return nil, err
			}
			if !bytes.Equal(got, want) {
				c.problem(h.Name, "it disagrees with the %s beside the parts", manifest.ReleaseManifest)
			}
		case !inside || !listed:
			c.problem(h.Name, "extra: the manifest does not list it")
		default:
			inputs = append(inputs, scan.Input{
				Name: name, Where: h.Name, Size: h.Size,
				OpenAt: func(context.Context) (container.ReaderAtCloser, error) { return open(), nil },
				Open:   func(context.Context) (io.ReadCloser, error) { return open(), nil },
			})
		}
		seen[h.Name] = true
	}
	for _, name := range []string{manifest.ReleaseManifest, manifest.ReleaseSums} {
		name = m.Release.Name + "/" + name
		if !seen[name] {
			c.problem(name, "missing")
		}
	}
	if end, _ := archive.Seek(0, io.SeekCurrent); end != archive.Size() {
		c.problem("", "%d bytes follow the end of the tar", archive.Size()-end)
	}
	return inputs, nil
}

// isPlain refuses links, devices, special modes, and records such as those of a sparse file.
func isPlain(h *tar.Header) bool {
	for key := range h.PAXRecords {
		if key != "path" && key != "size" {
			return false
		}
	}
	return h.Typeflag == tar.TypeReg && (h.Mode == 0o644 || h.Mode == 0o755)
}
