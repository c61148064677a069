package manifest

import (
	"io/fs"

	"mstore/internal/scan"
)

// AnyFile is the path in a claim about one file whose name does not matter.
const AnyFile = "."

// A Claim is what someone says that the files are. Of its Manifest it may have
// only the Files, and of those only paths and hashes.
type Claim struct {
	Manifest
	Called    string      // in messages, such as "the signature"
	Origin    fs.FileInfo // the file that it was read from, if any
	Uncovered []string    // files and folders that may be there without being listed
	NoCodeIn  []string    // those of the Uncovered in which code and weights must be Optional files
	Optional  []File      // uncovered files whose hashes are known, by path
	Unchecked []string    // notes on what the document holds that mstore does not check

	sidecar *Sidecar
	loose   bool // it is a checksum list, made in who knows which folder
}

// Prepare lets the claim steer the listing of the files that it is about.
func (c *Claim) Prepare(opts *scan.ListOptions) {
	if c.Origin != nil {
		opts.Beside = append(opts.Beside, c.Origin)
	}
	for _, f := range c.Files {
		opts.Expected = append(opts.Expected, f.Path)
	}
	if c.Release != nil {
		c.skipUnlisted(opts, "it is about the other files", func(name string) bool { return name == ReleaseManifest || name == ReleaseSums })
	}
}

// Focus leaves out the files beside the one that a sidecar is about, which would
// count as extra. It reports whether the claim is such a sidecar.
func (c *Claim) Focus(opts *scan.ListOptions) bool {
	if c.sidecar == nil || c.Files[0].Path == AnyFile {
		return false
	}
	c.skipUnlisted(opts, "the sidecar is about another file", func(string) bool { return true })
	return true
}

func (c *Claim) skipUnlisted(opts *scan.ListOptions, why string, skip func(string) bool) {
	opts.Skip = func(name string) string {
		_, listed := c.File(name)
		if listed || !skip(name) {
			return ""
		}
		return why
	}
}
