package torch

import (
	"archive/zip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"

	"mstore/internal/scan/pickle"
)

const pickleEntry = "data.pkl"

// HasZipMagic reports whether a file that starts with head is a zip archive.
func HasZipMagic(head []byte) bool { return hasPrefix(head, localMagic) }

// StartsWithPickle reports whether a zip archive begins as torch.save begins
// one, which tells whose it was when its directory is lost.
func StartsWithPickle(head []byte) bool {
	if !HasZipMagic(head) || len(head) < localSize {
		return false
	}
	end := localSize + int(binary.LittleEndian.Uint16(head[26:]))
	return end <= len(head) && strings.HasSuffix(string(head[localSize:end]), "/"+pickleEntry)
}

// ReadZip reads a file that torch.save wrote in the format of PyTorch 1.6 and later.
func ReadZip(r io.ReaderAt, size int64) (*File, error) {
	archives, err := findArchives(r, size)
	if err != nil {
		return nil, err
	}
	if len(archives) > 1 {
		return nil, ErrDistributed
	}
	var b builder
	if err := b.addArchive(r, archives[0], ""); err != nil {
		return nil, err
	}
	f := b.finish()
	f.Trailing = size - archives[0].end
	return f, nil
}

// archive is the entries under the folder of one torch.save.
type archive struct {
	bounds
	entries map[string]*zip.File
}

func openArchive(r io.ReaderAt, at bounds) (*archive, error) {
	if at.oversized {
		return nil, fmt.Errorf("%w: its directory is too large", ErrNotTorch)
	}
	size := at.end - at.start
	z, err := zip.NewReader(&endSearchReader{archive: io.NewSectionReader(r, at.start, size), directory: at.directory}, size)
	if err != nil && !errors.Is(err, zip.ErrInsecurePath) { // nothing is extracted, and GODEBUG must not matter
		return nil, fmt.Errorf("%w: %w", ErrNotTorch, err)
	}
	a := &archive{bounds: at, entries: make(map[string]*zip.File)}
	if len(z.File) == 0 {
		return nil, ErrNotTorch
	}
	folder, _, _ := strings.Cut(z.File[0].Name, "/")
	folder += "/"
	repeated := false
	for _, f := range z.File {
		name, ok := strings.CutPrefix(f.Name, folder)
		if ok && !strings.HasSuffix(f.Name, "/") {
			repeated = repeated || a.entries[name] != nil
			a.entries[name] = f
		}
	}
	switch {
	case a.entries[pickleEntry] == nil || a.entries["version"] == nil && a.entries[".data/version"] == nil:
		return nil, ErrNotTorch
	case repeated:
		return nil, errors.New("the zip archive repeats an entry")
	}
	return a, nil
}

// locate finds an entry's bytes without checking its CRC, which may be zero.
func (a *archive) locate(f *zip.File) (storage, error) {
	const encrypted = 1
	if f.Method != zip.Store || f.Flags&encrypted != 0 {
		return storage{compressed: true}, nil
	}
	offset, err := f.DataOffset()
	size := a.end - a.start
	if err != nil || offset < 0 || offset > size || f.CompressedSize64 > uint64(size-offset) {
		// No entry is named, because which fails first is down to a map's order.
		return storage{}, fmt.Errorf("%w: the zip directory lists an entry that is not there", ErrTruncated)
	}
	return storage{offset: a.start + offset, size: int64(f.CompressedSize64)}, nil
}

// open returns the bytes of an entry that the archive cannot be read without.
func (a *archive) open(r io.ReaderAt, name string) (*io.SectionReader, error) {
	s, err := a.locate(a.entries[name])
	if err != nil {
		return nil, err
	}
	if s.compressed {
		return nil, errors.New("zipped with compression")
	}
	return io.NewSectionReader(r, s.offset, s.size), nil
}

func (a *archive) isBigEndian(r io.ReaderAt) (bool, error) {
	if a.entries["byteorder"] == nil {
		return false, nil
	}
	entry, err := a.open(r, "byteorder")
	if err != nil {
		return false, err
	}
	order, err := readAt(entry, 0, min(entry.Size(), 16))
	if err == nil && string(order) != "big" && string(order) != "little" {
		err = fmt.Errorf("unknown byte order %q", order)
	}
	return string(order) == "big", err
}

func (a *archive) storages() (map[string]storage, error) {
	storages := make(map[string]storage)
	for name, f := range a.entries {
		if key, ok := strings.CutPrefix(name, "data/"); ok {
			s, err := a.locate(f)
			if err != nil {
				return nil, err
			}
			storages[key] = s
		}
	}
	return storages, nil
}

func (b *builder) addArchive(r io.ReaderAt, at bounds, prefix string) error {
	a, err := openArchive(r, at)
	if err != nil {
		return err
	}
	storages, err := a.storages()
	if err != nil || len(storages) == 0 {
		return err // without storages it does not matter what the pickle says
	}
	bigEndian, err := a.isBigEndian(r)
	if err != nil {
		return err
	}
	entry, err := a.open(r, pickleEntry)
	if err != nil {
		return err
	}
	p, err := pickle.NewDecoder(entry, entry.Size()).Decode()
	if err != nil {
		return err
	}
	return b.add(p.Root, prefix, storages, bigEndian)
}
