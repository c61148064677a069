package backend

// A StepKind is a kind of call to the file system.
type StepKind string

// The calls that a Folder makes.
const (
	StepMkdir   StepKind = "mkdir"
	StepCreate  StepKind = "create"
	StepWrite   StepKind = "write"
	StepSync    StepKind = "fsync"
	StepRename  StepKind = "rename"
	StepRemove  StepKind = "remove"
	StepSyncDir StepKind = "fsync folder"
	StepRead    StepKind = "read"
	StepList    StepKind = "list"
)

// A Step is one call of a Folder's to the file system. Names are the backend's, and "." is the top.
type Step struct {
	Kind StepKind
	Name string
	To   string // for a rename
	Data []byte // for a write
}

// An Interceptor stands between a Folder and the file system, which do calls. Tests
// use one to fail or pause any step, and to know what a power cut would leave.
type Interceptor func(s Step, do func() error) error

// NewInterceptedFolder is [NewFolder] with every step passed through intercept.
func NewInterceptedFolder(dir string, intercept Interceptor) *Folder {
	return &Folder{dir: dir, intercept: intercept}
}

func (f *Folder) step(s Step, do func() error) error {
	if f.intercept == nil {
		return f.explainDenial(s, do())
	}
	return f.explainDenial(s, f.intercept(s, do))
}
