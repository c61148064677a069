package scan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"

	"mstore/internal/lib/fault"
	"mstore/internal/scan/container"
	"mstore/merkle"
)

// An Input is one file of a Listing, wherever its bytes are: on disk, in a
// store, in an archive or on a server.
type Input struct {
	Name       string // relative, with slashes
	Where      string // what messages call it, such as a path or a URL
	Size       int64
	Executable bool
	// OpenAt gives random access, for parsing headers. Reads are small and scattered.
	OpenAt func(context.Context) (container.ReaderAtCloser, error)
	// Open gives the bytes from first to last, once for each Scan. They are read
	// up to io.EOF, so a reader may report a bad checksum in place of that.
	Open func(context.Context) (io.ReadCloser, error)

	memory io.ReaderAt // nil unless the file is in memory
}

// A Listing is the files of a version to be, with the tensors that they hold.
type Listing struct {
	Notes []string // for the user: what was left out, is missing, or is taken as plain bytes
	Lone  bool     // it is of a file, not of a folder

	Partial, AllowDamaged bool // as in ListOptions

	origin  string
	filter  Filter
	files   []input
	damage  []container.Damage
	lenient bool
	scheme  int              // of the tree that Scan builds
	report  container.Report // what each scheme finds

	filtered   []string
	noteCounts map[noteKind]int
}

type input struct {
	Input
	container.File
	info fs.FileInfo // nil unless Where is a path on disk

	hashed *merkle.File // if it need not be read
}

// ListInputs is [List] for files that are not on disk. Messages call them, as a
// whole, origin.
func ListInputs(ctx context.Context, origin string, inputs []Input, opts ListOptions) (*Listing, error) {
	l := &Listing{origin: origin, filter: opts.Filter, lenient: opts.Lenient}
	var seen []string
	for _, in := range inputs {
		seen = append(seen, in.Name)
		if opts.Selects(in.Name) {
			in.Where = cmp.Or(in.Where, origin+"/"+in.Name)
			l.files = append(l.files, input{Input: in})
		}
	}
	return l, l.inspect(ctx, seen, opts)
}

// inspect completes a Listing whose files were chosen from seen.
func (l *Listing) inspect(ctx context.Context, seen []string, opts ListOptions) error {
	if err := opts.check(slices.Concat(seen, opts.Expected)); err != nil {
		return err
	}
	l.Partial, l.AllowDamaged = opts.Partial, opts.AllowDamaged
	slices.SortFunc(l.files, func(a, b input) int { return strings.Compare(a.Name, b.Name) })
	report, err := container.Inspect(ctx, l.containers(ctx), cmp.Or(opts.Scheme, merkle.NewestScheme), l.unwanted)
	if err != nil {
		return err
	}
	l.report, l.damage, l.scheme = report, report.Damage, report.Scheme
	if l.Partial {
		// Some of these parse only with their .metadata, so they are judged when the parts are joined.
		l.damage = slices.DeleteFunc(slices.Clone(l.damage), func(d container.Damage) bool { return strings.HasSuffix(d.Path, ".distcp") })
	}
	if !opts.AllowDamaged && !opts.Lenient {
		if err := l.checkUndamaged(); err != nil {
			return err
		}
	}
	for i, f := range report.Files {
		l.files[i].File = f
	}
	l.filtered = slices.DeleteFunc(slices.Clone(seen), l.Selects)
	if !l.lenient {
		l.noteContents(ctx, seen)
	}
	l.finishNotes()
	return nil
}

func (l *Listing) containers(ctx context.Context) []container.Input {
	inputs := make([]container.Input, len(l.files))
	for i, f := range l.files {
		inputs[i] = container.Input{Path: f.Name, Size: f.Size, Open: func() (container.ReaderAtCloser, error) { return f.OpenAt(ctx) }}
	}
	return inputs
}

// unwanted reports whether a file is absent on purpose. A lone file is taken on
// its own merits: nothing else was asked for.
func (l *Listing) unwanted(name string) bool { return l.Lone || l.Partial || !l.Selects(name) }

// Scheme returns the scheme of the tree that Scan builds.
func (l *Listing) Scheme() int { return l.scheme }

// OwnScheme returns the scheme that the files were listed with, whatever InScheme has made of it since.
func (l *Listing) OwnScheme() int { return l.report.Scheme }

// InScheme returns the Listing of the same files by the schemes up to newest. It reads nothing.
func (l *Listing) InScheme(newest int) *Listing {
	other := *l
	other.scheme, other.files = min(newest, l.OwnScheme()), slices.Clone(l.files)
	parsed := l.report.Files
	if other.scheme < l.OwnScheme() {
		parsed = l.report.Scheme1
	}
	for i, f := range parsed {
		other.files[i].File = f
	}
	return &other
}

// Unparsed returns the files whose tensors only OwnScheme finds, and the size of those tensors.
func (l *Listing) Unparsed() (names []string, size int64) {
	for i, f := range l.report.Files {
		if len(f.Tensors) == len(l.files[i].Tensors) {
			continue
		}
		names = append(names, l.files[i].Name)
		for _, t := range f.Tensors {
			size += t.Size
		}
	}
	return names, size
}

// Selects reports whether the Listing's filter takes a file of this name.
func (l *Listing) Selects(name string) bool { return l.filter.Selects(name) }

// Origin returns the path, or whatever else the Listing was made from.
func (l *Listing) Origin() string { return l.origin }

// Inputs returns the files, sorted by name.
func (l *Listing) Inputs() []Input {
	inputs := make([]Input, len(l.files))
	for i, f := range l.files {
		inputs[i] = f.Input
	}
	return inputs
}

// Find returns the file of the given name and its tensors, in the order of their offsets.
func (l *Listing) Find(name string) (Input, container.File, bool) {
	i, ok := slices.BinarySearchFunc(l.files, name, func(f input, name string) int { return strings.Compare(f.Name, name) })
	if !ok {
		return Input{}, container.File{}, false
	}
	return l.files[i].Input, l.files[i].File, true
}

// Size returns the total size of the files.
func (l *Listing) Size() (size int64) {
	for _, f := range l.files {
		size += f.Size
	}
	return size
}

// Executables returns the paths of the files that their owner may run.
func (l *Listing) Executables() (paths []string) {
	for _, f := range l.files {
		if f.Executable {
			paths = append(paths, f.Name)
		}
	}
	return paths
}

// Damage says what is wrong with a file, if parsing it showed anything.
func (l *Listing) Damage(name string) string {
	i, ok := slices.BinarySearchFunc(l.damage, name, func(d container.Damage, name string) int { return strings.Compare(d.Path, name) })
	if !ok {
		return ""
	}
	return l.damage[i].Cause
}

// checkUndamaged refuses a listing with damaged weight files.
func (l *Listing) checkUndamaged() error {
	if len(l.damage) == 0 {
		return nil
	}
	var refusals []error
	for _, d := range l.damage {
		in, _, _ := l.Find(d.Path)
		refusals = append(refusals, fault.Errorf(fault.ErrCorrupt, "%s: %s", in.Where, d.Cause))
	}
	return fault.WithHint(errors.Join(refusals...), l.damage[0].Advice+"; or take it as it is with --allow-damaged")
}

// CheckNotEmpty refuses a listing with no files, which is nearly always a wrong path.
// One writer of several may well have none.
func (l *Listing) CheckNotEmpty() error {
	if len(l.files) == 0 && !l.Partial {
		return fault.WithHint(fmt.Errorf("%s has no files to take", l.origin), "check the path and the filters")
	}
	return nil
}

// Flaws returns where the files break their formats' strict rules.
func (l *Listing) Flaws(ctx context.Context) ([]container.Flaw, error) {
	return container.Strict(ctx, l.containers(ctx), l.unwanted)
}
