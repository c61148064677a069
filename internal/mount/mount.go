// Package mount shows every version of a store as a read-only folder.
//
// The tree, its open files and their cache know nothing of the kernel. The files
// that end in _linux.go hand them to it through FUSE.
package mount

// The sizes of the cache of decoded chunks.
const (
	DefaultCache = 512 << 20
	MinCache     = 16 << 20
)

// Options adjust [Run]. The functions must be set, and may be called from several goroutines at once.
type Options struct {
	Cache      int64 // bytes of decoded chunks, at least MinCache
	AllowOther bool  // every user of the machine may read

	Mounted func(dir string) error // is called once the folder can be read; an error unmounts it
	Failed  func(error)            // is told why a program got an I/O error
	Note    func(string)           // is told what else the user should know
}
