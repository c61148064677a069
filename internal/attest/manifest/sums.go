package manifest

import (
	"bytes"
	"fmt"
	"path"
	"regexp"
	"strings"

	"mstore/merkle"
)

const maxLine = 16 << 10

var (
	// sha256sum's own line, or a hash alone.
	plainLine = regexp.MustCompile(`^([[:xdigit:]]{64})(?:[ \t][ *]?(.*))?$`)
	// The line of sha256sum --tag, the BSDs and openssl dgst.
	taggedLine = regexp.MustCompile(`^SHA(?:2-)?256 ?\((.*)\) ?= ?([[:xdigit:]]{64})\s*$`)

	escaper   = strings.NewReplacer(`\`, `\\`, "\n", `\n`, "\r", `\r`)
	unescaper = strings.NewReplacer(`\\`, `\`, `\n`, "\n", `\r`, "\r")
)

// EncodeSums returns files as sha256sum lists them.
func EncodeSums(files []File) (data []byte) {
	for _, f := range files {
		name := escaper.Replace(f.Path)
		if name != f.Path {
			data = append(data, '\\')
		} else if name == "-" { // which sha256sum takes for its standard input
			name = "./-"
		}
		data = fmt.Appendf(data, "%s  %s\n", f.SHA256, name)
	}
	return data
}

func parseSums(data []byte) (*Claim, error) {
	c := &Claim{Called: "the checksum list", loose: true}
	for number := 1; len(data) > 0; number++ {
		var raw []byte
		raw, data = cutLine(data)
		raw = bytes.TrimLeft(raw, " \t")
		line := string(raw[:min(len(raw), maxLine+2)]) // enough to tell that it is too long
		if line == "" || line[0] == '#' {
			continue
		}
		f, ok := parseSumsLine(line)
		if !ok {
			return nil, fmt.Errorf("line %d is not a SHA-256 of 64 hex digits and a file's name: %.80q", number, line)
		}
		c.Files = append(c.Files, f)
	}
	// The hash of one file holds wherever that file was.
	if len(c.Files) == 1 && (path.IsAbs(c.Files[0].Path) || strings.HasPrefix(c.Files[0].Path, "../")) {
		c.Files[0].Path = path.Base(c.Files[0].Path)
	}
	var err error
	c.Files, err = SortFiles(c.Files)
	return c, err
}

// cutLine splits data after its first LF, CRLF or CR, and leaves that out.
func cutLine(data []byte) (line, rest []byte) {
	end := bytes.IndexAny(data, "\r\n")
	switch {
	case end < 0:
		return data, nil
	case bytes.HasPrefix(data[end:], []byte("\r\n")):
		return data[:end], data[end+2:]
	}
	return data[:end], data[end+1:]
}

func parseSumsLine(line string) (File, bool) {
	line, escaped := strings.CutPrefix(line, `\`)
	if len(line) > maxLine {
		return File{}, false
	}
	var sum, name string
	if m := plainLine.FindStringSubmatch(line); m != nil {
		sum, name = m[1], m[2]
	} else if m := taggedLine.FindStringSubmatch(line); m != nil {
		name, sum = m[1], m[2]
	}
	if escaped {
		name = unescaper.Replace(name)
	} else {
		// sha256sum escapes any name with a backslash, so this one is from Windows.
		name = strings.ReplaceAll(name, `\`, "/")
	}
	id, err := merkle.ParseID(sum)
	// Clean turns the missing name of a hash alone into AnyFile.
	return File{path.Clean(name), UnknownSize, id}, err == nil
}
