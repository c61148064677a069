package pack

import (
	"context"
	"math/bits"

	"mstore/internal/lib/fault"
	"mstore/internal/repo/backend"
)

// A pack starts with the magic, and then its version: the oldest store format that may hold it.
const (
	magic      = "MSPACK\x00"
	headerSize = len(magic) + 1
)

// A Version is that of a pack. Zero means that it is not known.
type Version uint8

// versions are those that this release reads. Each differs from every other in two bits or more.
var versions = [...]Version{1, 2}

func (v Version) header() []byte { return append([]byte(magic), byte(v)) }

// couldBeDamaged reports whether a flipped bit, or a flipped byte, would make v of want.
func (v Version) couldBeDamaged(want Version) bool {
	return v == 0 || v == ^want || bits.OnesCount8(uint8(v^want)) == 1
}

// CheckHeader reads the first bytes of a pack, which no read of its objects needs. want is the
// version of its table, if that could be read. If a later release wrote the pack, the error is ErrTooNew.
func CheckHeader(ctx context.Context, b backend.Backend, name Name, want Version) error {
	got, err := ReadVersion(ctx, b, name)
	switch {
	case err != nil || got == want && want != 0:
		return err
	case want != 0 && got.couldBeDamaged(want):
		return corrupt(name, "has a damaged header")
	case want != 0:
		return tooNew(name, got)
	case got == 0:
		return corrupt(name, "has a damaged header")
	case got > versions[len(versions)-1]:
		// With a table that makes no sense either, even a version next to a known one is no flipped bit.
		return tooNew(name, got)
	}
	return nil
}

// ReadVersion returns the version in a pack's header.
func ReadVersion(ctx context.Context, b backend.Backend, name Name) (Version, error) {
	got := make([]byte, headerSize)
	if err := readAt(ctx, b, name, got, 0); err != nil {
		return 0, err
	}
	if string(got[:len(magic)]) != magic {
		return 0, corrupt(name, "has a damaged header")
	}
	return Version(got[len(magic)]), nil
}

func tooNew(name Name, v Version) error {
	return fault.TooNew("pack %s has version %d, and was written by a later release", name, v)
}
