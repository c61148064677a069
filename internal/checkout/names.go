package checkout

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"

	"mstore/internal/lib/fault"
	"mstore/internal/scan"
)

// A nameKey is equal for all the spellings of a path that the disk takes for one.
type nameKey string

// diskNames finds out how a folder's disk treats names. Disks have many rules
// for case and Unicode form, so it tries the very names in an empty folder.
type diskNames struct {
	root    *os.Root
	keys    map[string]nameKey
	similar map[string][]string // by folder and looseName, the names that the disk has kept apart
	err     error               // of the first probe that failed
}

func newDiskNames(root *os.Root) *diskNames {
	return &diskNames{root: root, keys: map[string]nameKey{".": "."}, similar: map[string][]string{}}
}

// looseName is equal for names that some disk might take for one.
func looseName(name string) string {
	name = strings.TrimRight(name, ". ")
	return norm.NFKD.String(cases.Fold().String(strings.ToUpper(norm.NFKD.String(name))))
}

// key probes the disk only if it has met a similar name in the same folder.
func (d *diskNames) key(name string) nameKey {
	if key, ok := d.keys[name]; ok {
		return key
	}
	dir, base := string(d.key(path.Dir(name))), path.Base(name)
	group := dir + "/" + looseName(base)
	i := slices.IndexFunc(d.similar[group], func(other string) bool { return other == base || d.takesForOne(other, base) })
	if i >= 0 {
		base = d.similar[group][i]
	} else {
		d.similar[group] = append(d.similar[group], base)
	}
	d.keys[name] = nameKey(path.Join(dir, base))
	return d.keys[name]
}

// probe creates a file called base in a folder of its own, and lets look inspect that folder.
func (d *diskNames) probe(base string, look func(dir string)) error {
	dir := scan.NewPartial()
	if err := d.root.Mkdir(dir, 0o777); err != nil {
		return err
	}
	err := d.root.WriteFile(path.Join(dir, base), nil, 0o666)
	if err == nil {
		look(dir)
	}
	return cmp.Or(err, d.root.RemoveAll(dir))
}

func (d *diskNames) takesForOne(a, b string) (same bool) {
	err := d.probe(a, func(dir string) {
		_, err := d.root.Lstat(path.Join(dir, b))
		same = err == nil
	})
	if err != nil && d.err == nil {
		d.err = fmt.Errorf("cannot tell whether %s keeps %q and %q apart: %w", d.root.Name(), a, b, cause(err))
	}
	return same
}

// keepsSpelling reports whether the disk lists a new file under the name that it was given.
func (d *diskNames) keepsSpelling(base string) (kept bool) {
	err := d.probe(base, func(dir string) {
		entries, _ := fs.ReadDir(d.root.FS(), dir)
		kept = slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == base })
	})
	return kept && err == nil
}

// ordinaryName matches what every disk accepts.
var ordinaryName = regexp.MustCompile(`^[\w.-]{0,99}\w$`)

// checkAccepted refuses a path whose last part the disk cannot hold.
func (d *diskNames) checkAccepted(name string) error {
	const hint = "leave it out with --exclude, or choose another disk"
	if _, err := filepath.Localize(name); err != nil {
		return fault.WithHint(fault.Errorf(fault.ErrConflict, "%q is not a valid path on this system", name), hint)
	}
	if ordinaryName.MatchString(path.Base(name)) {
		return nil
	}
	if _, err := d.root.Lstat(name); err == nil {
		return nil
	}
	err := d.probe(path.Base(name), func(string) {})
	if isAny(err, syscall.EINVAL, syscall.EILSEQ, syscall.ENAMETOOLONG, fs.ErrNotExist) {
		return fault.WithHint(fault.Errorf(fault.ErrConflict, "the disk of %s refuses the name %q: %w", d.root.Name(), name, cause(err)), hint)
	} else if err != nil {
		return fmt.Errorf("write %s: %w", filepath.Join(d.root.Name(), name), cause(err))
	}
	return nil
}

// spellings returns the given paths and their folders by key. It refuses those
// that the disk cannot hold apart, or at all.
func (d *diskNames) spellings(paths []string) (map[nameKey]string, error) {
	all := map[nameKey]string{}
	for _, name := range paths {
		for ; name != "."; name = path.Dir(name) {
			other, taken := all[d.key(name)]
			if other == name {
				break
			} else if taken {
				err := fault.Errorf(fault.ErrConflict, "the version has both %+q and %+q, which are one name in %s", other, name, d.root.Name())
				return nil, fault.WithHint(err, "leave one out with --exclude, or choose a disk that keeps them apart")
			}
			if err := d.checkAccepted(name); err != nil {
				return nil, err
			}
			all[d.key(name)] = name
		}
	}
	return all, d.err
}

// respell renames what the disk lists under another spelling, where it would keep the right one.
func (d *diskNames) respell(spellings map[nameKey]string) error {
	dirs := map[string]bool{}
	for _, name := range spellings {
		dirs[path.Dir(name)] = true
	}
	for _, dir := range slices.Sorted(maps.Keys(dirs)) {
		entries, _ := fs.ReadDir(d.root.FS(), dir)
		for _, e := range entries {
			listed := path.Join(dir, e.Name())
			right, ok := spellings[d.key(listed)]
			if !ok || right == listed || !d.keepsSpelling(path.Base(right)) {
				continue
			}
			// A direct rename does nothing on most disks, as both names are the same file.
			temp := path.Join(dir, ".mstore-renaming-"+rand.Text()[:8])
			if err := d.root.Rename(listed, temp); err != nil {
				return err
			}
			if err := d.root.Rename(temp, right); err != nil {
				return errors.Join(err, d.root.Rename(temp, listed))
			}
		}
	}
	return nil
}

// cause strips an error of the paths in it, for a message that has better ones.
func cause(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	if linkErr, ok := errors.AsType[*os.LinkError](err); ok {
		return linkErr.Err
	}
	return err
}

func isAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}
