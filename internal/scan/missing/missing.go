// Package missing finds the parts that a model's folder plainly lacks. Its
// findings are for people, and shape no root.
package missing

import (
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"mstore/internal/scan/container"
)

// A File is one of the files that are being taken.
type File struct {
	container.Input
	HasTensors bool
	Remote     bool // scattered reads of it are slow
}

// A Folder is what Find looks at.
type Folder struct {
	Files []File   // sorted by path, and none of them damaged
	Seen  []string // the paths of all that is there, taken or not
	Lone  bool     // a file was asked for, and not a folder
}

// Find returns a sentence for each part that is lacking. A file that cannot be
// read is passed over, since whoever hashes it will report that.
func Find(folder Folder) []string {
	f := finder{Folder: folder, present: map[string]bool{}, sizes: map[string]int64{}}
	for _, name := range folder.Seen {
		f.present[name] = true
	}
	for _, file := range folder.Files {
		f.sizes[file.Path] = file.Size
	}
	for _, file := range folder.Files {
		f.checkUnfinished(file)
		f.checkONNX(file)
	}
	if !folder.Lone {
		f.checkShards()
		f.checkPairs()
		f.checkConfigs()
	}
	return f.found
}

type finder struct {
	Folder
	present map[string]bool  // by path
	sizes   map[string]int64 // of the Files
	folders map[string]bool  // that hold a file; nil until it is needed
	found   []string
}

func (f *finder) report(format string, args ...any) {
	f.found = append(f.found, fmt.Sprintf(format, args...))
}

func isUnfinished(name string) bool {
	return slices.Contains([]string{".incomplete", ".part", ".partial", ".crdownload"}, path.Ext(name))
}

// isStandIn reports whether a file only stands in for another, or describes one.
func isStandIn(name string) bool {
	describes := slices.Contains([]string{".aria2", ".dvc", ".lock", ".metadata"}, path.Ext(name))
	return describes || isUnfinished(name) || strings.HasPrefix(path.Base(name), "._")
}

func (f *finder) checkUnfinished(file File) {
	switch ext := path.Ext(file.Path); {
	case isUnfinished(file.Path):
		f.report("%q looks like an unfinished download: finish it, or leave it out with --exclude", file.Path)
	case ext == ".aria2":
		f.report("%q shows that aria2 has not finished downloading %q", file.Path, strings.TrimSuffix(file.Path, ext))
	}
}

// read returns up to n bytes of the file from offset on, or fewer if it fails.
func (file File) read(offset, n int64) []byte {
	r, err := file.Open()
	if err != nil {
		return nil
	}
	defer r.Close()
	data, _ := io.ReadAll(io.NewSectionReader(r, offset, min(n, file.Size-offset)))
	return data
}
