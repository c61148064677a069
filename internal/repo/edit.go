package repo

import (
	"context"
	"maps"
	"slices"

	"mstore/internal/repo/catalog"
	"mstore/internal/repo/pack"
	"mstore/merkle"
)

// An Edit lists any number of versions in a model with one log entry. Their chunks must be in the store.
// It keeps to the order of a commit, so it is as safe beside gc.
type Edit struct {
	writer  *Writer
	name    string
	claims  []string
	secured map[merkle.ID]*catalog.Record
	written map[merkle.ID]string // the records that are in the store
}

// NewEdit starts an edit of the model with this name.
func (w *Writer) NewEdit(name string) *Edit {
	return &Edit{writer: w, name: name, secured: map[merkle.ID]*catalog.Record{}, written: map[merkle.ID]string{}}
}

// Secured reports whether the version needs no further call of [Edit.Secure].
func (e *Edit) Secured(root merkle.ID) bool { return e.secured[root] != nil }

// Secure claims all that a version needs, and stores its new nodes. Its record will have the notes and the
// first tags of like. If chunks are missing, the error is an [IncompleteError].
func (e *Edit) Secure(v *merkle.Version, nodes merkle.NodeMap, like *catalog.Record) error {
	c := commit{Writer: e.writer, version: v, nodes: nodes, as: Naming{Name: e.name, Tags: like.EntryTags}}
	c.claimPacks = func(packs []pack.Name) (string, error) { return e.writer.claim(e.name, packs) }
	for _, step := range []func() error{c.secure, c.Seal, c.settle} {
		if err := step(); err != nil {
			return err
		}
	}
	e.claims, e.secured[v.Root] = append(e.claims, c.under), c.record(like.About, 0)
	return nil
}

// Append is [catalog.Catalog.Append] for an entry whose Versions may lack a record.
// Each time that decide is called, it must see to it that those are secured.
func (e *Edit) Append(decide func(*catalog.Model) (*catalog.Entry, error)) error {
	w := e.writer
	var stale, cited []string // records; the latter by the last entry that was tried
	err := w.repo.catalog.Append(w.ctx, e.name, func(m *catalog.Model) (*catalog.Entry, error) {
		cited = nil
		if slices.ContainsFunc(e.claims, func(claim string) bool { return slices.Contains(m.Fenced, claim) }) {
			stale = slices.AppendSeq(stale, maps.Values(e.written))
			*e = *w.NewEdit(e.name)
		}
		entry, err := decide(m)
		if err != nil || entry == nil {
			return nil, err
		}
		if err := m.CheckProtected(entry); err != nil {
			return nil, err
		}
		err = e.writeRecords(entry, m.Entries+1)
		cited = entry.Records()
		return entry, err
	})
	// As in a commit, each record must be accounted for by an entry, or by a claim that gc will fence off.
	unaccounted := err != nil && len(cited) > 0
	for _, record := range slices.AppendSeq(stale, maps.Values(e.written)) {
		if !slices.Contains(cited, record) && w.repo.backend.Delete(context.WithoutCancel(w.ctx), catalog.RecordDir+"/"+record) != nil {
			unaccounted = true
		}
	}
	if unaccounted {
		for _, claim := range e.claims {
			w.leaveClaim(claim)
		}
	}
	for root, record := range e.written {
		if err == nil && slices.Contains(cited, record) {
			w.noteRecord(record, e.secured[root])
		}
	}
	return err
}

// writeRecords gives a record to each of an entry's versions that has been secured and has none.
func (e *Edit) writeRecords(entry *catalog.Entry, number int) error {
	tags := (&catalog.Model{Tags: entry.Point}).TagsByRoot()
	for i, v := range entry.Versions {
		record := e.secured[v.Root]
		if v.Record != "" || record == nil {
			continue
		}
		if e.written[v.Root] == "" {
			record.Entry, record.Listing = number, &catalog.Listing{Version: v, Tags: tags[v.Root]}
			file, err := e.writer.repo.catalog.PutRecord(e.writer.ctx, e.writer.owner, record)
			if err != nil {
				return e.writer.fail(err)
			}
			e.written[v.Root] = file
		}
		entry.Versions[i].Record = e.written[v.Root]
	}
	return nil
}
