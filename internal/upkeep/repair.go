package upkeep

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/repo"
	"mstore/internal/repo/backend"
	"mstore/internal/repo/catalog"
	"mstore/internal/repo/claim"
	"mstore/internal/repo/parity"
)

// Mended is store.Mended.
type Mended struct {
	Files, Corrected, FromParity, Fetched, DeletedPacks int
	Restored                                            []string
	Losses                                              []string
}

// A repairer is one run of repair.
type repairer struct {
	*inventory
	supplier Supplier // or nil
	progress work.Progress
	Mended
}

// Repair mends what it can from the store itself, and the rest from supplier, which
// may be nil. It removes no version, and deletes a damaged pack only as gc would.
func Repair(ctx context.Context, r *repo.Repo, supplier Supplier, progress work.Progress) (*Mended, error) {
	p := &repairer{inventory: newInventory(ctx, r), supplier: supplier, progress: progress}
	if mended, err := r.MendFormat(ctx); err != nil {
		return nil, err
	} else if mended {
		p.Files++
	}
	if ok, err := r.ExistsOrIsEmpty(ctx); !ok {
		return &p.Mended, err
	}
	rebuild := func() error { return r.Rebuild(ctx) }
	for _, step := range []func() error{p.checkFormat, p.dropDamagedClaims, p.mendLogs, p.restoreDisplaced, rebuild, p.mendPacks, p.mendRecords, p.mendParity, p.settleAll} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return &p.Mended, r.Refresh(ctx)
}

// settleAll makes durable what an earlier repair mended just before it was killed.
// That looks sound, so this run has not touched it.
func (p *repairer) settleAll() error {
	for _, dir := range []string{".", catalog.RecordDir, claim.Dir, claim.DeleteDir, repo.MarkDir, parity.Dir} {
		if err := p.repo.Backend().Settle(dir); err != nil {
			return err
		}
	}
	return p.settle()
}

// dropDamagedClaims deletes unreadable claims and delete lists, which stop every writer or every gc.
func (p *repairer) dropDamagedClaims() error {
	for _, dir := range []string{claim.Dir, claim.DeleteDir} {
		names, err := claim.List(p.ctx, p.repo.Backend(), dir)
		if err != nil {
			return err
		}
		for _, name := range names {
			_, err := backend.ReadSealed[struct{}](p.ctx, p.repo.Backend(), dir+"/"+name)
			if errors.Is(err, fault.ErrCorrupt) {
				p.Files++
				err = p.repo.Backend().Delete(p.ctx, dir+"/"+name)
			}
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	return nil
}

// mendLogs fills each gap in a log, and puts back a lost end. An entry that added
// a version can be written again from its record.
func (p *repairer) mendLogs() error {
	if err := cmp.Or(p.readRecords(), p.readClaims()); err != nil {
		return err
	}
	names, err := p.catalog.Names(p.ctx)
	if err != nil {
		return err
	}
	audits, cited := map[string]*catalog.Audit{}, map[string]bool{}
	for _, name := range names {
		if audits[name], err = p.recoverLog(name); err != nil {
			return err
		}
		p.models = append(p.models, audits[name].Model)
		for _, e := range audits[name].Log {
			for _, file := range e.Records() {
				cited[file] = true
			}
		}
	}
	stale, err := p.readUnused()
	if err != nil {
		return err
	}
	uncited := map[string][]unusedRecord{}
	for _, o := range stale {
		if !cited[o.file] {
			uncited[o.Name], cited[o.file] = append(uncited[o.Name], o), true
			if audits[o.Name] == nil {
				audits[o.Name], names = &catalog.Audit{}, append(names, o.Name)
			}
		}
	}
	for _, name := range names {
		if err := p.fillGaps(name, audits[name], uncited[name]); err != nil {
			return err
		}
	}
	return nil
}

// recoverLog corrects the entries in which one bit has flipped.
func (p *repairer) recoverLog(name string) (*catalog.Audit, error) {
	audit, err := p.catalog.Audit(p.ctx, name)
	if err != nil || len(audit.Gaps) == 0 {
		return audit, err
	}
	for n := range audit.Gaps {
		if ok, err := p.catalog.RecoverEntry(p.ctx, name, n); err != nil {
			return nil, err
		} else if ok {
			p.Files++
		}
	}
	return p.catalog.Audit(p.ctx, name)
}

// fillGaps takes records in the order of their entries. A writer that lost a race
// gave its record a lower number than its entry then got.
func (p *repairer) fillGaps(name string, audit *catalog.Audit, records []unusedRecord) error {
	gaps := audit.GapNumbers()
	for n := len(audit.Log) + 1; len(records) > 0 && n <= records[len(records)-1].Entry; n++ {
		gaps = append(gaps, n)
	}
	for _, n := range gaps {
		e := catalog.Entry{Op: catalog.OpLost}
		fits, _ := slices.BinarySearchFunc(records, n+1, func(o unusedRecord, n int) int { return cmp.Compare(o.Entry, n) })
		if fits > 0 {
			o := records[fits-1]
			e, records = entryOf(o, slices.Delete(records, fits-1, fits))
		}
		if e.Op != catalog.OpAdd {
			p.Losses = append(p.Losses, fmt.Sprintf("entry %d in the log of %s is lost: a tag or a removal may have been undone", n, name))
		}
		if err := p.catalog.MendEntry(p.ctx, name, n, e); err != nil {
			return err
		}
		p.Files++
	}
	if len(audit.Gaps) == 0 {
		return nil
	}
	// Whoever has the log cached reads only its end, and learns from this to start over.
	return p.repo.Append(p.ctx, name, func(*catalog.Model) (*catalog.Entry, error) { return &catalog.Entry{Op: catalog.OpLost}, nil })
}

// entryOf returns the entry that cited a record, and the others that it did not cite. One edit may have cited many.
func entryOf(first unusedRecord, others []unusedRecord) (_ catalog.Entry, rest []unusedRecord) {
	e := first.entry(first.tags())
	for _, o := range others {
		if first.Listing != nil && o.Listing != nil && catalog.RecordOwner(o.file) == catalog.RecordOwner(first.file) {
			o.listIn(&e, o.tags())
		} else {
			rest = append(rest, o)
		}
	}
	return e, rest
}

// mendRecords gives every version a readable record, and deletes damaged ones that none has.
func (p *repairer) mendRecords() error {
	for _, m := range p.models {
		_, errs, err := p.repo.Records(p.ctx, m)
		for i := 0; i < len(errs) && err == nil; i++ {
			if errs[i] != nil {
				err = p.mendRecord(m, m.Versions[i])
			}
		}
		if err != nil {
			return err
		}
	}
	damaged, err := p.damagedRecords()
	p.Files += len(damaged)
	if err != nil {
		return err
	}
	return p.deleteFiles(append(damaged, p.staleMarks()...))
}

func (p *repairer) mendRecord(m *catalog.Model, v catalog.Version) error {
	name := catalog.RecordDir + "/" + v.Record
	record, ok, err := backend.Recover[catalog.Record](p.ctx, p.repo.Backend(), name)
	if err != nil {
		return err
	}
	if !ok {
		files, known := p.root(v).files()
		if !known {
			return nil // without its tree there is nothing to say
		}
		record = catalog.Record{Root: v.Root, Size: files.size(), About: catalog.About{Created: v.Added}}
		lost := "message, labels and executable bits"
		if v.Notes != nil {
			lost = "executable bits"
		}
		p.Losses = append(p.Losses, fmt.Sprintf("%s has lost its %s", m.RefTo(v.Root), lost))
	}
	p.Files++
	return backend.Mend(p.ctx, p.repo.Backend(), name, record)
}
