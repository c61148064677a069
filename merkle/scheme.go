package merkle

import (
	"fmt"
	"io/fs"
	"math/bits"
	"strings"
)

// A scheme numbers the rules that shape a root: which containers are parsed, the
// layer rule, the cuts and the paging. Changing any of them takes a new number.
const (
	// Scheme is the first scheme. A version has it unless it holds a container that only a later one parses.
	Scheme = 1
	// NewestScheme is the last that this release knows. It parses more containers, and is otherwise the same.
	NewestScheme = 2
)

// SchemeOf returns the scheme of the version with the given root. It reads one node.
func SchemeOf(nodes Nodes, root ID) (int, error) {
	top, err := openRoot(nodes, root)
	return top.scheme, err
}

func knownScheme(scheme int) bool { return Scheme <= scheme && scheme <= NewestScheme }

// MaxChunkSize bounds the bytes of any chunk.
const MaxChunkSize = 8 << 20

const (
	chunkElements    = 1 << 19
	defaultChunkSize = 1 << 20
	maxRank          = 64
	maxDType         = 64
)

// ChunkSize returns the distance in bytes at which a tensor is cut. It is
// 524,288 elements wherever possible, so that chunk i lines up with chunk i of
// a relative in any dtype.
func ChunkSize(shape []uint64, size int64) int {
	elements := uint64(1)
	for _, dim := range shape {
		var overflow uint64
		overflow, elements = bits.Mul64(elements, dim)
		if overflow != 0 {
			return defaultChunkSize
		}
	}
	hi, lo := bits.Mul64(chunkElements, uint64(size))
	if hi >= elements {
		return defaultChunkSize
	}
	n, rest := bits.Div64(hi, lo, elements)
	if rest != 0 || n == 0 || n > MaxChunkSize {
		return defaultChunkSize
	}
	return int(n)
}

// Layer returns the layer of a tensor: its name up to and including the first
// all-digit component, or else up to the last dot, or else the whole name.
func Layer(name string) string {
	end := -1
	for part := range strings.SplitSeq(name, ".") {
		end += len(part) + 1
		if part != "" && strings.Trim(part, "0123456789") == "" {
			return name[:end]
		}
	}
	if dot := strings.LastIndexByte(name, '.'); dot >= 0 {
		return name[:dot]
	}
	return name
}

// checkPaths refuses paths that could leave a folder, that collide, or that
// would plant files in a git repository's own folder.
func checkPaths(files []File) error {
	isFile := make(map[string]bool, len(files))
	for _, f := range files {
		isFile[f.Path] = true
	}
	for _, f := range files {
		if !fs.ValidPath(f.Path) || f.Path == "." || strings.ContainsRune(f.Path, 0) {
			return fmt.Errorf("path %q is not a plain relative path in UTF-8: %w", f.Path, ErrInvalid)
		}
		end := -1
		for part := range strings.SplitSeq(f.Path, "/") {
			end += len(part) + 1
			if strings.EqualFold(part, ".git") {
				return fmt.Errorf("path %q belongs to git: %w", f.Path, ErrInvalid)
			}
			if end < len(f.Path) && isFile[f.Path[:end]] {
				return fmt.Errorf("path %q is both a file and a folder: %w", f.Path[:end], ErrInvalid)
			}
		}
	}
	return nil
}

// A laterScheme is the error about a version that follows rules which this release does not know.
type laterScheme struct {
	root   ID
	scheme byte
}

func (e laterScheme) Error() string {
	return fmt.Sprintf("version %s uses scheme %d, and this mstore knows only up to scheme %d", e.root.Short(), e.scheme, NewestScheme)
}

func (laterScheme) Unwrap() []error { return []error{ErrTooNew, ErrInvalid} }
