package npy

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"

	"mstore/internal/scan/array"
	"mstore/internal/scan/cursor"
)

const (
	localMagic     = "PK\x03\x04"
	directoryMagic = "PK\x01\x02"
	localSize      = 30
	extension      = ".npy"

	maxEntries = 1 << 20
	maxExtra   = 4096
)

// Flags of a zip entry.
const (
	flagEncrypted  = 1
	flagSizeFollow = 8 // the writer could not seek, so the sizes come after the data
)

// ErrCompressed means that an archive's arrays cannot be located, because they are compressed.
var ErrCompressed = errors.New("it is compressed")

// HasArchiveMagic reports whether a file that starts with head is a zip archive whose first entry is named *.npy.
func HasArchiveMagic(head []byte) bool {
	if len(head) < localSize || !bytes.HasPrefix(head, []byte(localMagic)) {
		return false
	}
	end := localSize + int(binary.LittleEndian.Uint16(head[26:]))
	return end <= len(head) && bytes.HasSuffix(head[localSize:end], []byte(extension))
}

// An Archive is what a .npz file holds.
type Archive struct {
	Tensors    []array.Tensor // in the file's order
	Compressed int            // entries that were passed over for that reason
}

// ReadArchive reads a .npz file. It goes from one local header to the next, so it
// holds no directory in memory, and what it finds never overlaps.
func ReadArchive(r io.ReaderAt, size int64) (Archive, error) {
	a := archiveReader{Cursor: cursor.New(r, size)}
	for entries := 0; ; entries++ {
		signature, err := a.Peek(len(localMagic))
		switch {
		case err != nil:
			return Archive{}, err
		case string(signature) == directoryMagic:
			return Archive{a.list.Tensors, a.compressed}, nil
		case string(signature) != localMagic:
			return Archive{}, fmt.Errorf("it has no zip entry at byte %d", a.Pos())
		case entries == maxEntries:
			return Archive{}, fmt.Errorf("it has over %d entries", maxEntries)
		}
		if err := a.readEntry(); err != nil {
			return Archive{}, err
		}
	}
}

type archiveReader struct {
	*cursor.Cursor
	list       array.List
	compressed int
}

// A localHeader precedes the data of a zip entry.
type localHeader struct {
	name       string
	size       uint64 // as it lies in the file
	stored     bool   // neither compressed nor encrypted
	sizeFollow bool
	zip64      bool
}

func (a *archiveReader) readEntry() error {
	h, err := a.readLocalHeader()
	switch {
	case err != nil:
		return err
	case h.sizeFollow && !h.stored:
		return ErrCompressed
	case h.sizeFollow:
		return a.readUnsized(h)
	case h.size > uint64(a.Left()):
		return cursor.ErrShort
	case !h.stored:
		a.compressed++
		return a.Skip(h.size)
	}
	end := a.Pos() + int64(h.size)
	_, err = a.addArray(h, end)
	if err != nil && !errors.Is(err, ErrUnsupported) {
		return err
	}
	return a.SkipTo(end)
}

// readUnsized finds the end of an entry from its array's own header.
func (a *archiveReader) readUnsized(h localHeader) error {
	start := a.Pos()
	t, err := a.addArray(h, a.Size())
	if err != nil {
		return err
	}
	descriptor := uint64(16) // a signature, a CRC and two sizes
	if h.zip64 || t.Offset+t.Size-start >= math.MaxUint32 {
		descriptor += 8
	}
	return a.Skip(uint64(t.Size) + descriptor)
}

func (a *archiveReader) addArray(h localHeader, end int64) (array.Tensor, error) {
	t, err := readArray(a.Cursor, end)
	if err != nil {
		return t, err
	}
	t.Name = strings.TrimSuffix(h.name, extension)
	return t, a.list.Add(t)
}

func (a *archiveReader) readLocalHeader() (h localHeader, err error) {
	fixed, err := a.Next(localSize)
	if err != nil {
		return h, err
	}
	le := binary.LittleEndian
	flags, method := le.Uint16(fixed[6:]), le.Uint16(fixed[8:])
	nameSize, extraSize := int(le.Uint16(fixed[26:])), int(le.Uint16(fixed[28:]))
	h = localHeader{size: uint64(le.Uint32(fixed[18:])), stored: method == 0 && flags&flagEncrypted == 0, sizeFollow: flags&flagSizeFollow != 0}
	if nameSize > array.MaxName || extraSize > maxExtra {
		return h, fmt.Errorf("an entry has a name of over %d bytes, or extra fields of over %d", array.MaxName, maxExtra)
	}
	rest, err := a.Next(nameSize + extraSize)
	if err != nil {
		return h, err
	}
	h.name = string(rest[:nameSize])
	if sizes := zip64Field(rest[nameSize:]); len(sizes) >= 16 {
		h.zip64 = true
		if h.size == math.MaxUint32 {
			h.size = le.Uint64(sizes[8:])
		}
	}
	return h, nil
}

// zip64Field returns the content of the first extra field with the ID 1, if there is one.
func zip64Field(extra []byte) []byte {
	for len(extra) >= 4 {
		id, size := binary.LittleEndian.Uint16(extra), int(binary.LittleEndian.Uint16(extra[2:]))
		extra = extra[4:]
		if size > len(extra) {
			break
		}
		if id == 1 {
			return extra[:size]
		}
		extra = extra[size:]
	}
	return nil
}
