package pack

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/varbuf"
	"mstore/internal/lib/work"
	"mstore/internal/repo/backend"
)

// tailGuess is enough for the table of a pack of full chunks, which then costs one read.
const tailGuess = 8 << 10

// A tailCache is a backend that has so many of a file's last bytes at hand.
type tailCache interface{ Tail(name string) int64 }

// ReadTable reads the contents of the pack, whose file has the given size.
// If a later release wrote the pack in another way, the error is ErrTooNew.
func ReadTable(ctx context.Context, b backend.Backend, name Name, size int64) (Table, error) {
	table, err := readTable(ctx, b, name, size)
	if !errors.Is(err, fault.ErrCorrupt) {
		return table, err
	}
	if header := CheckHeader(ctx, b, name, 0); header != nil && !errors.Is(header, fault.ErrCorrupt) {
		return table, header
	}
	return table, err
}

func readTable(ctx context.Context, b backend.Backend, name Name, size int64) (Table, error) {
	if size < int64(headerSize+footerSize) {
		return Table{}, corrupt(name, "is cut short")
	}
	guess := int64(tailGuess)
	if cached, ok := b.(tailCache); ok && cached.Tail(name.Path()) >= footerSize {
		guess = cached.Tail(name.Path())
	}
	tail := make([]byte, min(size, guess))
	if err := readAt(ctx, b, name, tail, size-int64(len(tail))); err != nil {
		return Table{}, err
	}
	footer := tail[len(tail)-footerSize:]
	length, sum := int64(binary.LittleEndian.Uint32(footer)), binary.LittleEndian.Uint32(footer[4:])
	start := size - footerSize - length
	if length > maxTable || start < int64(headerSize) {
		return Table{}, corrupt(name, "is cut short, or its footer is damaged")
	}
	if more := size - start - int64(len(tail)); more > 0 {
		tail = append(make([]byte, more, size-start), tail...)
		if err := readAt(ctx, b, name, tail[:more], start); err != nil {
			return Table{}, err
		}
	}
	table := tail[len(tail)-footerSize-int(length):][:length]
	i := slices.IndexFunc(versions[:], func(v Version) bool { return tableChecksum(name, v, table) == sum })
	if i < 0 {
		return Table{}, corrupt(name, "has a damaged table")
	}
	entries, err := parseTable(table, start)
	if err != nil {
		return Table{}, corrupt(name, "has a table that "+err.Error())
	}
	return Table{name, size, entries, versions[i]}, nil
}

// parseTable decodes entries, which must fill the pack up to end.
func parseTable(table []byte, end int64) (entries []Entry, err error) {
	offset := int64(headerSize)
	r := varbuf.NewReader(table)
	for r.More() {
		e := Entry{Key: readKey(&r), Offset: offset}
		e.ReadFields(&r)
		if (len(e.Needs) == 0) != (e.Depth == 0) {
			return nil, errors.New("gives a chunk the wrong depth")
		}
		entries = append(entries, e)
		offset += int64(e.Stored)
	}
	if err := r.End(); err != nil {
		return nil, err
	}
	if offset != end {
		return nil, fmt.Errorf("covers %d bytes of %d", offset, end)
	}
	return entries, nil
}

// Read returns an object's stored bytes, checked against their checksum. It uses buf if that is large enough.
func Read(ctx context.Context, b backend.Backend, name Name, e *Entry, buf []byte) ([]byte, error) {
	buf = work.Sized(buf, e.Stored)
	if err := readAt(ctx, b, name, buf, e.Offset); err != nil {
		return buf, err
	}
	return buf, check(name, e, buf)
}

// Walk calls visit for the entries that want accepts, reading neighbours
// together. A copy that fails its checksum comes with an error instead of data.
func Walk(ctx context.Context, b backend.Backend, t *Table, want func(*Entry) bool, visit func(e *Entry, data []byte, err error) error) error {
	const maxRun = 8 << 20
	var buf []byte
	for rest := t.Entries; len(rest) > 0; {
		n, length := 0, 0
		for ; n < len(rest) && length < maxRun && want(&rest[n]); n++ {
			length += rest[n].Stored
		}
		if n > 0 {
			buf = work.Sized(buf, length)
			if err := readAt(ctx, b, t.Name, buf, rest[0].Offset); err != nil {
				return err
			}
		}
		for i := range n {
			e := &rest[i]
			data := buf[e.Offset-rest[0].Offset:][:e.Stored]
			if err := visit(e, data, check(t.Name, e, data)); err != nil {
				return err
			}
		}
		rest = rest[max(n, 1):]
	}
	return nil
}

// CopyChecked writes the whole pack to w. Every byte has passed its checksum by then.
func CopyChecked(ctx context.Context, b backend.Backend, t *Table, w io.Writer) error {
	if err := CheckHeader(ctx, b, t.Name, t.Version); err != nil {
		return err
	}
	if _, err := w.Write(t.Version.header()); err != nil {
		return err
	}
	err := Walk(ctx, b, t, func(*Entry) bool { return true }, func(_ *Entry, data []byte, damage error) error {
		if damage != nil {
			return damage
		}
		_, err := w.Write(data)
		return err
	})
	if err != nil {
		return err
	}
	_, err = w.Write(t.encode())
	return err
}

func check(name Name, e *Entry, data []byte) error {
	if Checksum(data) != e.CRC {
		return corrupt(name, fmt.Sprintf("has a damaged copy of %s %s", e.Kind, e.ID.Short()))
	}
	return nil
}

func readAt(ctx context.Context, b backend.Backend, name Name, p []byte, offset int64) error {
	err := b.ReadAt(ctx, name.Path(), p, offset)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return corrupt(name, "is cut short")
	}
	return err
}

// Probe checks that a pack exists now, and has not lost its end.
func Probe(ctx context.Context, b backend.Backend, name Name, size int64) error {
	if size <= 0 {
		return corrupt(name, "is unknown")
	}
	return readAt(ctx, b, name, make([]byte, 1), size-1)
}
