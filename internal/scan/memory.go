package scan

import (
	"context"
	"io"
	"io/fs"
	"path"

	"mstore/internal/lib/fault"
	"mstore/internal/scan/container"
)

// Local reports whether the files are on disk or in memory, where small reads cost next to nothing.
func (l *Listing) Local() bool {
	return len(l.files) > 0 && (l.files[0].info != nil || l.files[0].memory != nil)
}

// listMemory is List for opts.Memory. It refuses the paths that no folder could have given.
func listMemory(ctx context.Context, origin string, opts ListOptions) (*Listing, error) {
	var inputs []Input
	for name, data := range opts.Memory {
		if !fs.ValidPath(name) || name == "." {
			return nil, fault.Errorf(fault.ErrUsage, "%q is no path for a file: it must be relative, with no empty part, . or ..", name)
		}
		if why := NeverTaken(name); why != "" {
			return nil, fault.Errorf(fault.ErrUsage, "no version holds %q, which is %s", name, why)
		}
		for folder := path.Dir(name); folder != "."; folder = path.Dir(folder) {
			if opts.Memory[folder] != nil {
				return nil, fault.Errorf(fault.ErrUsage, "%q cannot be both a file and a folder", folder)
			}
		}
		open := func() memoryFile { return memoryFile{io.NewSectionReader(data, 0, data.Size())} }
		inputs = append(inputs, Input{
			Name: name, Where: name, Size: data.Size(), memory: data,
			OpenAt: func(context.Context) (container.ReaderAtCloser, error) { return open(), nil },
			Open:   func(context.Context) (io.ReadCloser, error) { return open(), nil },
		})
	}
	return ListInputs(ctx, origin, inputs, opts)
}

type memoryFile struct{ *io.SectionReader }

func (memoryFile) Close() error { return nil }
