package backend

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"

	"mstore/internal/fault"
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
	line, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return Put(ctx, b, name, seal(name, line))
}

// ReadSealed reads what PutSealed wrote.
func ReadSealed[T any](ctx context.Context, b Backend, name string) (v T, err error) {
	data, err := b.ReadAll(ctx, name)
	if err != nil {
		return v, err
	}
	line, _, _ := bytes.Cut(data, []byte("\n"))
	if !bytes.Equal(data, seal(name, line)) || json.Unmarshal(line, &v) != nil {
		return v, fault.Errorf(fault.ErrCorrupt, "the store's file %s is damaged", name)
	}
	return v, nil
}
