package pack

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"

	"mstore/internal/repo/backend"
)

// A Table is the contents of one pack.
type Table struct {
	Name    Name
	Size    int64 // of the whole file
	Entries []Entry
	Version Version
}

// CheckKnown returns ErrTooNew if only a later release can decode one of the pack's chunks.
func (t *Table) CheckKnown() error {
	for i := range t.Entries {
		if err := t.Entries[i].CheckKnown(t.Entries[i].ID); err != nil {
			return fmt.Errorf("pack %s: %w", t.Name, err)
		}
	}
	return nil
}

// encode returns the table and the footer.
func (t *Table) encode() (table []byte) {
	for i := range t.Entries {
		table = t.Entries[i].AppendFields(t.Entries[i].appendTo(table))
	}
	length, sum := uint32(len(table)), tableChecksum(t.Name, t.Version, table)
	return binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(table, length), sum)
}

// Tail returns what follows the objects in the pack, and where that starts.
func (t *Table) Tail() (offset int64, data []byte) {
	data = t.encode()
	return t.Size - int64(len(data)), data
}

// A Writer fills one pack. It is not safe for concurrent use.
type Writer struct {
	Table
	Upload backend.Upload
	out    *bufio.Writer
}

// Create starts a pack with a fresh name.
func Create(ctx context.Context, b backend.Backend, owner Owner, v Version) (*Writer, error) {
	w := &Writer{Table: Table{Version: v, Size: int64(headerSize)}}
	_, _ = rand.Read(w.Name[copy(w.Name[:], owner[:]):])
	var err error
	if w.Upload, err = b.Create(ctx, w.Name.Path()); err != nil {
		return nil, err
	}
	w.out = bufio.NewWriterSize(w.Upload, 64<<10)
	_, err = w.out.Write(v.header())
	return w, err
}

// Add appends an object. The caller has set all of e but Offset and Stored.
func (w *Writer) Add(e Entry, data []byte) (Entry, error) {
	e.Offset, e.Stored = w.Size, len(data)
	w.Entries = append(w.Entries, e)
	w.Size += int64(len(data))
	_, err := w.out.Write(data)
	return e, err
}

// Finish writes the table. The pack appears once its Upload is published.
func (w *Writer) Finish() error {
	table := w.encode()
	w.Size += int64(len(table))
	if _, err := w.out.Write(table); err != nil {
		return err
	}
	return w.out.Flush()
}
