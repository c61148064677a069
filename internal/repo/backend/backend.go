// Package backend keeps immutable named files: the only thing that a store asks
// of the place where it lives.
package backend

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
)

// A Backend holds files under slash-separated names. It is safe for concurrent
// use, also by many processes. A missing file gives [fs.ErrNotExist].
type Backend interface {
	// Create starts a file, which nobody sees until it is published.
	Create(ctx context.Context, name string) (Upload, error)
	// ReadAt fills p from offset, or fails with [io.ErrUnexpectedEOF].
	ReadAt(ctx context.Context, name string, p []byte, offset int64) error
	// ReadAll returns a whole file, which must not exceed MaxSmallFile.
	ReadAll(ctx context.Context, name string) ([]byte, error)
	// List returns the files and folders in dir, in no order. A folder that
	// does not exist is empty; any other failure is an error.
	List(ctx context.Context, dir string) ([]Info, error)
	// ListFrom is List for the names that start with prefix and sort above after.
	ListFrom(ctx context.Context, dir, prefix, after string) ([]Info, error)
	// PageSize returns how many names one request of a listing gives at most.
	PageSize() int
	// Delete removes a file for good. It is no error if there is none.
	// A folder of that name keeps what it holds, which is no error either.
	Delete(ctx context.Context, name string) error
	// Settle makes the files that can be seen in dir durable. A process that was
	// killed may have published one without syncing the folder, so whoever is about
	// to build on another's files settles them first.
	Settle(dir string) error
	// Changed returns a number that changes when the entries of dir do, unless that is
	// within one tick of the clock. It reports false if there is none to be trusted.
	Changed(dir string) (uint64, bool)
	// LocalDir returns the top folder if it is on a disk that only this host uses, or else "".
	LocalDir() string
	// Warnings returns what the calls so far have shown of the place, and its user should know.
	Warnings() []string
}

// MaxSmallFile bounds what ReadAll returns.
const MaxSmallFile = 64 << 20

// An Upload is a file on its way into a [Backend].
type Upload interface {
	io.Writer
	// Flush ends the writing and does the slow part of Publish ahead of time.
	Flush() error
	// Publish makes the whole file appear, durably. If the name is taken it
	// fails with [fs.ErrExist] and leaves the other file alone.
	Publish() error
	// Abort discards the file, unless it has been published.
	Abort()
}

// Info is one result of List.
type Info struct {
	Name string // within the folder
	Size int64
	Dir  bool // it is a folder, or in a bucket a common prefix
}

// Put publishes a small file.
func Put(ctx context.Context, b Backend, name string, data []byte) error {
	u, err := b.Create(ctx, name)
	if err != nil {
		return err
	}
	defer u.Abort()
	if _, err := u.Write(data); err != nil {
		return err
	}
	return u.Publish()
}

// oneWriter ends the warning about a place that cannot refuse a taken name.
const oneWriter = "two writers at once may lose a name or a tag, so write to it one at a time"

var errTooLarge = errors.New("file is larger than any that mstore writes")

// only leaves what ListFrom is to return.
func only(infos []Info, prefix, after string) []Info {
	return slices.DeleteFunc(infos, func(i Info) bool { return !strings.HasPrefix(i.Name, prefix) || i.Name <= after })
}
