package upkeep

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/text"
	"mstore/internal/lib/work"
	"mstore/internal/repo"
	"mstore/internal/repo/backend"
	"mstore/internal/repo/pack"
	"mstore/internal/repo/parity"
)

// Parity is store.Parity.
type Parity struct {
	On                     bool
	ParityBytes, PackBytes int64
	Packs, ProtectedPacks  int
	Notes                  []string
}

// parityFiles is what a store has of parity, beside its packs.
type parityFiles struct {
	ctx           context.Context
	repo          *repo.Repo
	on            bool
	parity, packs map[pack.Name]int64 // sizes
}

// listParity lists the packs last, and only if it must. Parity appears after its
// pack, so a parity file without one is left over.
func listParity(ctx context.Context, r *repo.Repo, alwaysPacks bool) (*parityFiles, error) {
	infos, err := r.Backend().List(ctx, parity.Dir)
	if err != nil {
		return nil, err
	}
	p := &parityFiles{ctx: ctx, repo: r, parity: map[pack.Name]int64{}}
	for _, info := range infos {
		file := strings.ToLower(info.Name)
		if name, ok := pack.ParseName(file); ok {
			p.parity[name] = info.Size
		}
		p.on = p.on || parity.Dir+"/"+file == repo.ParityOnFile
	}
	if alwaysPacks || p.on || len(p.parity) > 0 {
		p.packs, err = r.ListPacks(ctx)
	}
	return p, err
}

// ParityOf says how much parity a store has.
func ParityOf(ctx context.Context, r *repo.Repo) (*Parity, error) {
	p, err := listParity(ctx, r, true)
	if err != nil {
		return nil, err
	}
	report := &Parity{On: p.on, ParityBytes: p.bytes(), Packs: len(p.packs)}
	for name, size := range p.packs {
		report.PackBytes += size
		if _, ok := p.parity[name]; ok {
			report.ProtectedPacks++
		}
	}
	return report, nil
}

func (p *parityFiles) bytes() (sum int64) {
	for _, size := range p.parity {
		sum += size
	}
	return sum
}

// SetParity gives every pack parity, or takes it all away. It creates the store if need be.
func SetParity(ctx context.Context, r *repo.Repo, on bool, progress work.Progress) (*Parity, error) {
	if err := r.Create(ctx); err != nil {
		return nil, err
	}
	if err := switchParity(ctx, r.Backend(), on); err != nil {
		return nil, err
	}
	p, err := listParity(ctx, r, true)
	if err != nil {
		return nil, err
	}
	if !on {
		clear(p.packs) // which leaves all parity over
	}
	notes, err := p.keepInStep(progress)
	if err != nil {
		return nil, err
	}
	if len(notes) > 0 {
		return nil, fault.Repairable("parity is on, but is lacking for %s: %s", text.Count(len(notes), "damaged pack"), notes[0])
	}
	report, err := ParityOf(ctx, r)
	if err != nil {
		return nil, err
	}
	report.Notes = r.Warnings()
	return report, r.Backend().Settle(parity.Dir)
}

func switchParity(ctx context.Context, b backend.Backend, on bool) error {
	if !on {
		return b.Delete(ctx, repo.ParityOnFile)
	}
	if err := backend.Put(ctx, b, repo.ParityOnFile, nil); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// keepInStep deletes the parity that is left over, and writes what is lacking. It notes the packs that are too damaged for that.
func (p *parityFiles) keepInStep(progress work.Progress) (notes []string, err error) {
	leftOver := lacking(p.parity, p.packs)
	err = work.Requests(p.ctx, len(leftOver), func(i int) error { return p.repo.Backend().Delete(p.ctx, repo.ParityPath(leftOver[i])) })
	bare := lacking(p.packs, p.parity)
	if err != nil || !p.on || len(bare) == 0 {
		return nil, err
	}
	var total int64
	for _, name := range bare {
		total += p.packs[name]
	}
	var mu sync.Mutex
	meter := progress.Start("writing parity", total)
	err = work.Each(p.ctx, len(bare), func(_ *struct{}, i int) error {
		defer meter.Add(p.packs[bare[i]])
		err := p.write(bare[i])
		if errors.Is(err, fault.ErrCorrupt) {
			mu.Lock()
			defer mu.Unlock()
			notes = append(notes, err.Error())
		} else if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrExist) { // as beside a gc or a writer
			return err
		}
		return nil
	})
	slices.Sort(notes)
	return notes, err
}

// lacking returns the names in all that are not in some.
func lacking(all, some map[pack.Name]int64) []pack.Name {
	return slices.DeleteFunc(slices.Collect(maps.Keys(all)), func(name pack.Name) bool {
		_, ok := some[name]
		return ok
	})
}

// write makes a pack's parity from bytes that have all passed their checksums.
func (p *parityFiles) write(name pack.Name) error {
	b := p.repo.Backend()
	table, err := pack.ReadTable(p.ctx, b, name, p.packs[name])
	if err != nil {
		return err
	}
	file, err := b.Create(p.ctx, repo.ParityPath(name))
	if err != nil {
		return err
	}
	defer file.Abort()
	encoder := parity.NewEncoder(file, name.String())
	if err := pack.CopyChecked(p.ctx, b, &table, encoder); err != nil {
		return err
	}
	if err := encoder.Close(); err != nil {
		return err
	}
	return file.Publish()
}

// damaged reads the parity of every pack, and returns what is wrong with each that fails.
func (p *parityFiles) damaged() (map[pack.Name]error, error) {
	var mu sync.Mutex
	found := map[pack.Name]error{}
	names := slices.DeleteFunc(slices.Collect(maps.Keys(p.parity)), func(name pack.Name) bool { return p.packs[name] == 0 })
	return found, work.EachOn(p.ctx, packsScannedAtOnce, len(names), func(_ *struct{}, i int) error {
		reader, err := parity.Open(p.ctx, p.repo.Backend(), names[i].Path(), repo.ParityPath(names[i]))
		if err == nil {
			err = reader.Check(p.ctx)
		}
		if errors.Is(err, fault.ErrCorrupt) {
			mu.Lock()
			defer mu.Unlock()
			found[names[i]] = err
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	})
}

// parityFlaws returns what is wrong with a store's parity. None of it harms a version.
func parityFlaws(ctx context.Context, r *repo.Repo) (flaws []Flaw, err error) {
	p, err := listParity(ctx, r, false)
	if err != nil {
		return nil, err
	}
	damaged, err := p.damaged()
	for _, name := range slices.SortedFunc(maps.Keys(damaged), pack.Name.Compare) {
		flaws = append(flaws, Flaw{Err: damaged[name], Harmless: true})
	}
	if bare := lacking(p.packs, p.parity); p.on && len(bare) > 0 {
		flaws = append(flaws, Flaw{Err: fmt.Errorf("parity is on, and is lacking for %s", text.Count(len(bare), "pack")), Harmless: true})
	}
	return flaws, err
}

// mendParity writes damaged and missing parity again. The parity of a pack that is still damaged stays as it is.
func (r *repairer) mendParity() error {
	p, err := listParity(r.ctx, r.repo, false)
	if err != nil {
		return err
	}
	damaged, err := p.damaged()
	if err != nil {
		return err
	}
	for name := range damaged {
		if stored := r.packs[name]; stored == nil || stored.isDamaged() {
			continue
		}
		if err := r.repo.Backend().Delete(r.ctx, repo.ParityPath(name)); err != nil {
			return err
		}
		delete(p.parity, name)
		r.Files++
	}
	_, err = p.keepInStep(r.progress)
	return err
}
