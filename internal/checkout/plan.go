package checkout

import (
	"cmp"
	"io/fs"
	"maps"
	"path"
	"slices"
	"syscall"

	"mstore/internal/scan/container"
)

// A plan says what becomes of the files that are in the folder.
type plan struct {
	kept   map[string]*existing // the version's files that are there already, by path
	losses []loss
	stale  []string // entries of the folder's record whose files have gone or changed
}

// A loss is a file that will be replaced or removed.
type loss struct {
	*existing
	why      string // completes a sentence about the file
	replaced bool   // a file of the version is renamed over it
}

// A planner looks at the folder, and changes nothing in it.
type planner struct {
	*Target
	recorded map[nameKey]recordedFile
	seen     map[nameKey]*existing
	all      []*existing // the same, in the order of finding

	samePath  map[*output]*existing
	inTheWay  []loss      // these go whatever their bytes are
	leftovers []*existing // these go if they are as mstore left them
	stale     []string
}

// makePlan decides which files are kept, replaced and removed. It goes by
// their bytes, and reads all that it needs but those in known.
func (t *Target) makePlan(known map[string]Hashed) (*plan, error) {
	p := &planner{Target: t, recorded: map[nameKey]recordedFile{}, seen: map[nameKey]*existing{}, samePath: map[*output]*existing{}}
	for name, f := range t.record.Files {
		p.recorded[t.names.key(name)] = f
	}
	for _, step := range []func() error{p.findAtOwnPaths, p.findStrayWeights, p.findLeftovers} {
		if err := cmp.Or(step(), t.names.err); err != nil {
			return nil, err
		}
	}
	if err := t.hashAll(p.all, known); err != nil {
		return nil, err
	}
	return p.decide(), nil
}

func (p *planner) decide() *plan {
	result := &plan{kept: map[string]*existing{}, stale: p.stale}
	for _, out := range p.outputs {
		switch e := p.samePath[out]; {
		case e == nil:
		case e.sum == out.SHA256 && !e.sum.IsZero() && e.info.Mode().IsRegular():
			result.kept[out.Path] = e
		default:
			result.losses = append(result.losses, loss{e, "differs from the version's", true})
		}
	}
	result.losses = append(result.losses, p.inTheWay...)
	for _, e := range p.leftovers {
		if e.asRecorded() {
			result.losses = append(result.losses, loss{e, "is left from another version", false})
		} else {
			result.stale = append(result.stale, e.name)
		}
	}
	return result
}

// lstat returns nil for a path that is free, or that lies behind a link or file that is in the way.
func (p *planner) lstat(name string) (fs.FileInfo, error) {
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		if p.seen[p.names.key(dir)] != nil {
			return nil, nil
		}
	}
	info, err := p.root.Lstat(name)
	if isAny(err, fs.ErrNotExist, syscall.ENOTDIR) {
		return nil, nil
	}
	return info, err
}

func (p *planner) add(name string, info fs.FileInfo, needsSum bool) *existing {
	key := p.names.key(name)
	e := &existing{name: name, info: info, recorded: p.recorded[key], needsSum: needsSum}
	p.seen[key], p.all = e, append(p.all, e)
	return e
}

func (p *planner) addInTheWay(name string, info fs.FileInfo, why string) {
	p.inTheWay = append(p.inTheWay, loss{p.add(name, info, !p.opts.Force), why, false})
}

// findAtOwnPaths finds what stands where the version has a file or a folder.
func (p *planner) findAtOwnPaths() error {
	outputs := map[string]*output{}
	for _, out := range p.outputs {
		outputs[out.Path] = out
	}
	for _, name := range slices.Sorted(maps.Values(p.spellings)) { // a folder comes before its files
		info, err := p.lstat(name)
		switch out := outputs[name]; {
		case err != nil || info == nil:
		case out == nil && !info.IsDir():
			p.addInTheWay(name, info, "is not a folder, and the version has one there")
		case out != nil && info.IsDir():
			err = p.findInFolder(name)
		case out != nil:
			p.samePath[out] = p.add(name, info, !p.opts.Force || info.Size() == out.Size)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *planner) findInFolder(dir string) error {
	return fs.WalkDir(p.root.FS(), dir, func(name string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return err
		}
		info, err := p.root.Lstat(name)
		if err == nil {
			p.addInTheWay(name, info, "is in a folder where the version has a file")
		}
		return err
	})
}

// passesOver reports whether a file has been found already, or is left alone because of the filters.
func (p *planner) passesOver(name string) bool {
	key := p.names.key(name)
	return p.seen[key] != nil || p.filteredOut[key] || !p.opts.Selects(name)
}

// findStrayWeights finds other weights beside the version's, which a loader might pick instead.
func (p *planner) findStrayWeights() error {
	dirs := map[string]bool{}
	for _, out := range p.outputs {
		if container.LooksLikeWeights(out.Path) {
			dirs[path.Dir(out.Path)] = true
		}
	}
	for _, dir := range slices.Sorted(maps.Keys(dirs)) {
		entries, _ := fs.ReadDir(p.root.FS(), dir) // it may not exist yet
		for _, e := range entries {
			name := path.Join(dir, e.Name())
			if e.IsDir() || !container.LooksLikeWeights(name) || p.passesOver(name) {
				continue
			}
			info, err := p.lstat(name)
			if err != nil {
				return err
			} else if info != nil {
				p.addInTheWay(name, info, "holds other weights, which a loader might pick instead")
			}
		}
	}
	return nil
}

// findLeftovers finds the other files of the folder's record.
func (p *planner) findLeftovers() error {
	for _, name := range slices.Sorted(maps.Keys(p.record.Files)) {
		if p.passesOver(name) {
			continue
		}
		info, err := p.lstat(name)
		if err == nil && info != nil && info.Mode().IsRegular() && info.Size() == p.record.Files[name].Size {
			p.leftovers = append(p.leftovers, p.add(name, info, true))
		} else {
			p.stale = append(p.stale, name)
		}
	}
	return nil
}
