// Package tarball locates the files in a tar archive that is not compressed.
// It reads their headers, and extracts nothing.
package tarball

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
)

const (
	// maxMembers lies far above any checkpoint's, and keeps a data set from being read header by header.
	maxMembers     = 8192
	maxHeaderBytes = 64 << 20
	maxPath        = 4096
)

// A Member is a regular file that lies whole in the archive.
type Member struct {
	Path         string // cleaned, and without a top folder that all members share
	Offset, Size int64
}

// HasMagic reports whether a file that starts with head is a ustar, PAX or GNU archive.
func HasMagic(head []byte) bool {
	const magicOffset = 257
	return len(head) > magicOffset && bytes.HasPrefix(head[magicOffset:], []byte("ustar"))
}

// Read returns the members of the archive of the given size in r, in its order.
// Of those with the same path it returns the last, which is what extracting leaves.
func Read(r io.ReaderAt, size int64) ([]Member, error) {
	file := &limitedFile{SectionReader: io.NewSectionReader(r, 0, size)}
	archive := tar.NewReader(file)
	var members []Member
	for count := 0; ; count++ {
		h, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF):
			return withoutTopFolder(lastOfEachPath(members)), nil
		case errors.Is(err, io.ErrUnexpectedEOF):
			return nil, errors.New("it is cut short")
		case err != nil && !errors.Is(err, tar.ErrInsecurePath): // nothing is extracted, and GODEBUG must not matter
			return nil, err
		case count == maxMembers:
			return nil, fmt.Errorf("it has over %d members", maxMembers)
		}
		offset, err := file.Seek(0, io.SeekCurrent)
		if err != nil {
			return nil, err
		}
		name := path.Clean("/" + h.Name)[1:]
		// A member that leaves the file makes the next step fail.
		if liesWhole(h) && name != "" && len(name) <= maxPath && h.Size <= size-offset {
			members = append(members, Member{strings.Clone(name), offset, h.Size})
		}
	}
}

func liesWhole(h *tar.Header) bool {
	for key := range h.PAXRecords {
		if strings.HasPrefix(key, "GNU.sparse.") {
			return false
		}
	}
	return h.Typeflag == tar.TypeReg
}

func lastOfEachPath(members []Member) []Member {
	last := map[string]int64{}
	for _, m := range members {
		last[m.Path] = m.Offset
	}
	return slices.DeleteFunc(members, func(m Member) bool { return last[m.Path] != m.Offset })
}

// withoutTopFolder drops a name such as "step-100/", which changes from one archive to the next.
func withoutTopFolder(members []Member) []Member {
	if len(members) == 0 {
		return nil
	}
	top, _, _ := strings.Cut(members[0].Path, "/")
	top += "/"
	if slices.ContainsFunc(members, func(m Member) bool { return !strings.HasPrefix(m.Path, top) }) {
		return members
	}
	for i := range members {
		members[i].Path = members[i].Path[len(top):]
	}
	return members
}

// A limitedFile bounds what is read, since any number of extended headers may precede one member.
type limitedFile struct {
	*io.SectionReader
	read int
}

func (f *limitedFile) Read(p []byte) (int, error) {
	n, err := f.SectionReader.Read(p)
	f.read += n
	if f.read > maxHeaderBytes {
		return 0, fmt.Errorf("its headers have over %d bytes", maxHeaderBytes)
	}
	return n, err
}
