// Package manifest writes and reads the lists that say what a version's files
// must be, and holds files to them. docs/attestation.md specifies the formats.
package manifest

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"mstore/merkle"
)

// The names of a release's own two files.
const (
	ReleaseManifest = "RELEASE_MANIFEST.json"
	ReleaseSums     = "SHA256SUMS"
)

const formatName = "mstore-manifest-1"

// UnknownSize is the Size of a File from a list that has no sizes.
const UnknownSize = -1

// A Manifest describes a version.
type Manifest struct {
	Format  string            `json:"format"`
	Scheme  int               `json:"scheme"`
	Root    merkle.ID         `json:"root"`
	Labels  map[string]string `json:"labels"`
	Files   []File            `json:"files"`   // by path
	Weights []Set             `json:"weights"` // by name
	Tensors []Tensor          `json:"tensors"` // by file, then offset; one for each name
	Release *Release          `json:"release,omitzero"`
}

// A File is one file of a version.
type File struct {
	Path   string    `json:"path"`
	Size   int64     `json:"size"`
	SHA256 merkle.ID `json:"sha256"`
}

// A Set is a weight set and its digest.
type Set struct {
	Name string    `json:"name"`
	Root merkle.ID `json:"root"`
}

// A Tensor is a named range of a file.
type Tensor struct {
	Set    string    `json:"set"`
	Name   string    `json:"name"`
	DType  string    `json:"dtype"`
	Shape  []uint64  `json:"shape"`
	File   string    `json:"file"`
	Offset int64     `json:"offset"`
	Length int64     `json:"length"`
	SHA256 merkle.ID `json:"sha256"`

	tree *merkle.Tensor // nil in a manifest that was read
}

// Release says where the files lie in a release's tar.
type Release struct {
	Name   string `json:"name"`   // of the top folder, and the start of each part's
	Folder string `json:"folder"` // that holds the version's files: the top folder, or one inside it
}

// Encode returns the canonical form: no white space, sorted keys, and a final newline.
func (m *Manifest) Encode() ([]byte, error) {
	data, err := json.Marshal(m)
	if err == nil {
		err = (*jsontext.Value)(&data).Format(jsontext.ReorderRawObjects(true))
	}
	return append(data, '\n'), err
}

// Check refuses a decoded manifest that is incomplete, or that this mstore cannot judge.
func (m *Manifest) Check() error {
	if err := checkFormat(m.Format, m.Scheme); err != nil {
		return err
	}
	if m.Root.IsZero() {
		return errors.New("it has no root")
	}
	for _, f := range m.Files {
		if f.Size < 0 || f.SHA256.IsZero() {
			return fmt.Errorf("%.200q lacks a size or a SHA-256", f.Path)
		}
	}
	var err error
	m.Files, err = SortFiles(m.Files)
	return err
}

func checkFormat(format string, scheme int) error {
	switch {
	case format != formatName:
		return fmt.Errorf("its format is %.60q, and this mstore reads only %q", format, formatName)
	case scheme < merkle.Scheme || scheme > merkle.NewestScheme:
		return fmt.Errorf("it uses scheme %d, and this mstore knows only up to scheme %d", scheme, merkle.NewestScheme)
	}
	return nil
}

// SortFiles sorts a list from elsewhere and drops its repeats. It refuses an
// empty one, a path that leaves the folder, and two contents for one path.
func SortFiles(files []File) ([]File, error) {
	slices.SortStableFunc(files, func(a, b File) int { return strings.Compare(a.Path, b.Path) })
	files = slices.Compact(files)
	for i, f := range files {
		switch {
		case !fs.ValidPath(f.Path) || f.Path == AnyFile && len(files) > 1:
			return nil, fmt.Errorf("%.200q is not a relative path in UTF-8 that stays inside the folder", f.Path)
		case i > 0 && f.Path == files[i-1].Path:
			return nil, fmt.Errorf("it lists %.200q twice, with different contents", f.Path)
		}
	}
	if len(files) == 0 {
		return nil, errors.New("it lists no files")
	}
	return files, nil
}

// File returns the file with the given path, if it is listed.
func (m *Manifest) File(path string) (File, bool) {
	i, ok := slices.BinarySearchFunc(m.Files, path, func(f File, path string) int { return strings.Compare(f.Path, path) })
	if !ok {
		return File{}, false
	}
	return m.Files[i], true
}
