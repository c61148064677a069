package pack

import (
	"context"
	"encoding/binary"
	"hash/crc32"
	"math/bits"

	"mstore/internal/repo/backend"
)

// FlipBack corrects data if a single flipped bit explains why its checksum is got
// and not want, and reports whether one does. Worse damage passes for that about
// once in 500 times a MiB, so the caller must check the result against its ID.
func FlipBack(data []byte, got, want uint32) bool {
	// A CRC is linear: each bit changes it by an amount that depends only on its distance from the end.
	change := uint32(1)
	for bit := 8*len(data) - 1; bit >= 0; bit-- {
		change = change>>1 ^ crc32.Castagnoli&-(change&1)
		if change == got^want {
			data[bit/8] ^= 1 << (bit % 8)
			return true
		}
	}
	return false
}

// RecoverTable is [ReadTable] for a pack with one flipped bit in its table or footer.
func RecoverTable(ctx context.Context, b backend.Backend, name Name, size int64) (Table, error) {
	if size < int64(headerSize+footerSize) {
		return Table{}, corrupt(name, "is cut short")
	}
	version, err := ReadVersion(ctx, b, name)
	if err != nil {
		return Table{}, err
	}
	tail := make([]byte, min(size-int64(headerSize), maxTable+footerSize))
	if err := readAt(ctx, b, name, tail, size-int64(len(tail))); err != nil {
		return Table{}, err
	}
	body, footer := tail[:len(tail)-footerSize], tail[len(tail)-footerSize:]
	stated, want := binary.LittleEndian.Uint32(footer), binary.LittleEndian.Uint32(footer[4:])
	for flip := range 33 {
		length := int64(stated ^ uint32(1)<<flip) // the last round leaves it as it is
		if length > int64(len(body)) {
			continue
		}
		table := body[int64(len(body))-length:]
		got := tableChecksum(name, version, table)
		if got == want || flip == 32 && (bits.OnesCount32(got^want) == 1 || FlipBack(table, got, want)) {
			if entries, err := parseTable(table, size-footerSize-length); err == nil {
				return Table{name, size, entries, version}, nil
			}
		}
	}
	return Table{}, corrupt(name, "has a table that is beyond repair")
}
