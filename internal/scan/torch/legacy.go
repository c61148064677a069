package torch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"mstore/internal/scan/pickle"
)

// legacyMagic is the pickled number that starts a legacy file.
const legacyMagic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19."

// HasLegacyMagic reports whether a file that starts with head is in the format
// that torch.save used before PyTorch 1.6.
func HasLegacyMagic(head []byte) bool {
	const proto, frame = 0x80, 0x95
	if len(head) < 2+len(legacyMagic) || head[0] != proto {
		return false
	}
	if head[2] == frame {
		return hasPrefix(head[2+9:], legacyMagic)
	}
	return hasPrefix(head[2:], legacyMagic)
}

// ReadLegacy reads a file for which HasLegacyMagic holds.
func ReadLegacy(r io.ReaderAt, size int64) (*File, error) {
	// The magic number, a version, facts about the host, the object, the keys.
	var pickles [5]pickle.Pickle
	d := pickle.NewDecoder(io.NewSectionReader(r, 0, size), size)
	for i := range pickles {
		p, err := d.Decode()
		if errors.Is(err, pickle.ErrTruncated) {
			return nil, fmt.Errorf("%w: %w", ErrTruncated, err)
		} else if err != nil {
			return nil, err
		}
		// Of the first three only a number is needed, however large they are.
		_, isNumber := p.Root.(pickle.Int)
		if i >= 3 {
			pickles[i] = p
		} else if isNumber {
			pickles[i].Root = p.Root
		}
	}
	if pickles[1].Root != pickle.Int(1001) {
		return nil, errors.New("an unknown version of PyTorch's legacy format")
	}
	object, keys := pickles[3], pickle.Items(pickles[4].Root)
	storages, err := legacyStorages(r, d.Offset(), size, keys, object.Persistent)
	if err != nil {
		return nil, err
	}
	var b builder
	if err := b.add(object.Root, "", storages, false); err != nil {
		return nil, err
	}
	f, end := b.finish(), d.Offset()
	for _, s := range storages {
		end = max(end, s.offset+s.size)
	}
	f.Trailing = size - end
	return f, nil
}

// legacyStorages steps through the storages, each a count of elements and their
// bytes. Only the persistent IDs tell how wide an element is.
func legacyStorages(r io.ReaderAt, offset, size int64, keys []pickle.Value, ids []*pickle.Persistent) (map[string]storage, error) {
	refs := make(map[string]storageRef)
	for _, id := range ids {
		if ref, ok := parseStorageRef(id); ok {
			if _, seen := refs[ref.key]; !seen {
				refs[ref.key] = ref
			}
		}
	}
	storages := make(map[string]storage)
	for _, v := range keys {
		key, isString := v.(pickle.String)
		ref := refs[string(key)]
		_, repeated := storages[ref.key]
		if !isString || repeated || ref.dtype.size == 0 {
			return nil, fmt.Errorf("storage %.60q is repeated or of an unknown type", key)
		}
		length, ok := multiply(uint64(ref.count), uint64(ref.dtype.size))
		if !ok || int64(length) > size-offset-8 {
			return nil, fmt.Errorf("%w: the file ends at byte %d, before storage %q does", ErrTruncated, size, key)
		}
		prefix, err := readAt(r, offset, 8)
		if err != nil {
			return nil, err
		}
		switch count := binary.LittleEndian.Uint64(prefix); count {
		case uint64(ref.count):
		case 0:
			return nil, fmt.Errorf("%w: zeros stand where storage %q should begin", ErrTruncated, key)
		default:
			return nil, fmt.Errorf("storage %q has %d elements, but the pickle says %d", key, count, ref.count)
		}
		storages[ref.key] = storage{offset: offset + 8, size: int64(length)}
		offset += 8 + int64(length)
	}
	return storages, nil
}
