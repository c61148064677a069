package backend

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"mstore/internal/lib/fault"
	"mstore/merkle"
)

// A sealed file is one line of JSON, then a line with the SHA-256 of the file's
// name, a newline and that first line. So neither a flipped bit nor a file
// under another's name goes unnoticed.
func seal(name string, line []byte) []byte {
	return fmt.Appendf(nil, "%s\n%s\n", line, merkle.Sum(fmt.Appendf(nil, "%s\n%s", name, line)))
}

// PutSealed publishes v as a sealed file.
func PutSealed[T any](ctx context.Context, b Backend, name string, v T) error {
	data, err := Seal(name, v)
	if err != nil {
		return err
	}
	return Put(ctx, b, name, data)
}

// Seal returns the bytes that PutSealed publishes.
func Seal[T any](name string, v T) ([]byte, error) {
	line, err := json.Marshal(v)
	return seal(name, line), err
}

// MendedSuffix ends the name of a file that stands in for a damaged sealed file.
// The original stays, so that its name is never free for another writer to take.
const MendedSuffix = ".mended"

// ReadSealed reads what PutSealed wrote or, if that is damaged, what Mend wrote.
func ReadSealed[T any](ctx context.Context, b Backend, name string) (v T, err error) {
	for _, file := range []string{name, name + MendedSuffix} {
		data, err := b.ReadAll(ctx, file)
		if file != name && errors.Is(err, fs.ErrNotExist) {
			break
		} else if err != nil {
			return v, err
		}
		if v, ok := Unseal[T](file, data); ok {
			return v, nil
		}
	}
	return v, fault.Repairable("the store's file %s is damaged", name)
}

// Unseal returns the content of a sealed file that was written under name, and whether data is one.
func Unseal[T any](name string, data []byte) (v T, ok bool) {
	line, _, _ := bytes.Cut(data, []byte("\n"))
	ok = bytes.Equal(data, seal(name, line)) && json.Unmarshal(line, &v) == nil
	return v, ok
}

// Recover returns the content of a damaged sealed file if only one bit of it is
// wrong, and reports whether that was so. It tries every bit of a small file.
func Recover[T any](ctx context.Context, b Backend, name string) (v T, ok bool, err error) {
	const maxSize = 16 << 10
	data, err := b.ReadAll(ctx, name)
	if errors.Is(err, fs.ErrNotExist) || len(data) > maxSize {
		return v, false, nil
	}
	for bit := 0; err == nil && !ok && bit < 8*len(data); bit++ {
		data[bit/8] ^= 1 << (bit % 8)
		v, ok = Unseal[T](name, data)
		data[bit/8] ^= 1 << (bit % 8)
	}
	return v, ok, err
}

// Mend makes a sealed file that is missing or damaged read as v.
func Mend[T any](ctx context.Context, b Backend, name string, v T) error {
	_, err := ReadSealed[T](ctx, b, name)
	if errors.Is(err, fault.ErrCorrupt) {
		name += MendedSuffix
		err = deleteIfPresent(ctx, b, name)
	} else if errors.Is(err, fs.ErrNotExist) {
		err = nil
	} else {
		return err
	}
	if err != nil {
		return err
	}
	return PutSealed(ctx, b, name, v)
}

// deleteIfPresent sends no needless delete, which could land late and take the next file of that name.
func deleteIfPresent(ctx context.Context, b Backend, name string) error {
	err := b.ReadAt(ctx, name, make([]byte, 1), 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil && !errors.Is(err, io.ErrUnexpectedEOF) {
		return err
	}
	return b.Delete(ctx, name)
}
