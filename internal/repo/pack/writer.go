package pack

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/binary"

	"mstore/internal/repo/backend"
)

// A Table is the contents of one pack.
type Table struct {
	Name    Name
	Size    int64 // of the whole file
	Entries []Entry
}

// A Writer fills one pack. It is not safe for concurrent use.
type Writer struct {
	Table
	Upload backend.Upload
	out    *bufio.Writer
}

// Create starts a pack with a fresh name.
func Create(ctx context.Context, b backend.Backend, owner Owner) (*Writer, error) {
	w := &Writer{Table: Table{Size: int64(len(header))}}
	_, _ = rand.Read(w.Name[copy(w.Name[:], owner[:]):])
	var err error
	if w.Upload, err = b.Create(ctx, w.Name.Path()); err != nil {
		return nil, err
	}
	w.out = bufio.NewWriterSize(w.Upload, 64<<10)
	_, err = w.out.WriteString(header)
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
	var table []byte
	for i := range w.Entries {
		table = w.Entries[i].AppendFields(w.Entries[i].appendTo(table))
	}
	length, sum := uint32(len(table)), tableChecksum(w.Name, table)
	table = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(table, length), sum)
	w.Size += int64(len(table))
	if _, err := w.out.Write(table); err != nil {
		return err
	}
	return w.out.Flush()
}
