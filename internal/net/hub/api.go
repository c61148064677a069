package hub

// Headers of the Hub API.
const (
	CommitHeader  = "X-Repo-Commit"
	CodeHeader    = "X-Error-Code"
	MessageHeader = "X-Error-Message"
)

// The values of CodeHeader.
const (
	RepoNotFound     = "RepoNotFound"
	RevisionNotFound = "RevisionNotFound"
	EntryNotFound    = "EntryNotFound"
	GatedRepo        = "GatedRepo"

	egressLimitReached = "EgressLimitReached"
)

// The labels that say where an imported version came from.
const (
	EndpointLabel = "hf.endpoint"
	RepoLabel     = "hf.repo"
	RevisionLabel = "hf.revision"
	CommitLabel   = "hf.commit"
)

// The values of Entry.Type.
const (
	TypeFile   = "file"
	TypeFolder = "directory"
)

// An Entry is a file or folder in the listing of a commit.
type Entry struct {
	Type string `json:"type"`
	OID  string `json:"oid"` // git's hash: of the file or, with LFS, of its pointer
	Size int64  `json:"size"`
	LFS  *LFS   `json:"lfs,omitempty"`
	Path string `json:"path"`
}

// LFS describes a file that git holds only a pointer to.
type LFS struct {
	OID         string `json:"oid"` // the file's SHA-256
	Size        int64  `json:"size"`
	PointerSize int    `json:"pointerSize"`
}
