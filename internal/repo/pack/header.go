package pack

import (
	"context"
	"math/bits"

	"mstore/internal/lib/fault"
	"mstore/internal/repo/backend"
)

// CheckHeader reads the first bytes of a pack, which no read of its objects needs.
// If a later release wrote the pack, the error is ErrTooNew.
func CheckHeader(ctx context.Context, b backend.Backend, name Name) error {
	version, err := readVersion(ctx, b, name)
	// A version that is one bit from 1 would pass for damage, so no release uses one.
	if err == nil && version != 1 && !isLater(version) {
		return corrupt(name, "has a damaged header")
	} else if err == nil && version != 1 {
		return tooNew(name, version)
	}
	return err
}

func isLater(version byte) bool { return version < 128 && bits.OnesCount8(version^1) > 1 }

func readVersion(ctx context.Context, b backend.Backend, name Name) (byte, error) {
	got := make([]byte, len(header))
	if err := readAt(ctx, b, name, got, 0); err != nil {
		return 0, err
	}
	last := len(header) - 1
	if string(got[:last]) != header[:last] {
		return 0, corrupt(name, "has a damaged header")
	}
	return got[last], nil
}

func tooNew(name Name, version byte) error {
	return fault.TooNew("pack %s has version %d, and was written by a later release", name, version)
}
