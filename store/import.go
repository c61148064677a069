package store

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"mstore/internal/chunk"
	"mstore/internal/intake"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/userdir"
	"mstore/internal/net/hub"
	"mstore/internal/net/link"
	"mstore/internal/repo"
	"mstore/internal/repo/catalog"
	"mstore/internal/scan"
	"mstore/merkle"
)

// ImportOptions adjust [Store.Import].
type ImportOptions struct {
	AddOptions
	Endpoint string           // the hub's URL; empty for https://huggingface.co
	Token    string           // goes to Endpoint's scheme, host and port, and nowhere else
	RootCAs  *x509.CertPool   // nil for the system's
	BWLimit  int64            // bytes a second; 0 for no limit
	Timeout  time.Duration    // how long a connection may carry nothing before it is tried anew; 0 for a minute
	Waiting  func(why string) // if set, is told of each pause for the hub's rate limit, from any goroutine
}

// Imported describes a version that came from a hub.
type Imported struct {
	Added
	Ref             string `json:"ref"`
	Commit          string `json:"commit"`           // the hub's
	DownloadedBytes int64  `json:"downloaded_bytes"` // of files, by this call
}

// Import is [Store.Add] for the repository hf://ORG/NAME[@REV] on a Hugging Face
// hub. An empty ref stands for ORG/NAME, with REV as the tag if it can be one.
// Labels record the origin.
//
// All files come from one commit, and must have the hashes that the hub lists.
// Bytes that the store has, from another version or an earlier call that failed,
// are read from there and checked in the same way.
func (s *Store) Import(ctx context.Context, from, ref string, opts ImportOptions) (_ *Imported, err error) {
	if opts.Part != (Part{}) {
		return nil, fault.Errorf(ErrUsage, "an import is a whole version, and cannot be a part")
	}
	address, err := hub.ParseAddress(from)
	if err != nil {
		return nil, err
	}
	if ref == "" {
		ref = defaultRef(address)
	}
	im := importer{store: s, from: address.String(), files: map[string]*hubFile{}}
	if im.plan, err = s.planAdd(ctx, ref, opts.AddOptions); err != nil {
		return nil, err
	}
	via := link.Dialer{Gauge: link.NewGauge(opts.BWLimit), Stall: opts.Timeout, RootCAs: opts.RootCAs}
	client, err := hub.NewClient(hub.Options{Endpoint: opts.Endpoint, Token: opts.Token, Via: via, Waiting: opts.Waiting})
	if err != nil {
		return nil, err
	}
	defer client.Close()
	if im.snapshot, err = client.Snapshot(ctx, address); err != nil {
		return nil, err
	}
	im.plan.as.About.Labels = map[string]string{
		hub.EndpointLabel: client.Endpoint(), hub.RepoLabel: address.Repo, hub.RevisionLabel: address.Revision, hub.CommitLabel: im.snapshot.Commit,
	}
	maps.Copy(im.plan.as.About.Labels, opts.Labels)

	// The key leaves the commit out, so that unchanged files resume after a branch has moved.
	im.key = merkle.Sum([]byte("import\x00" + s.repo().Location() + "\x00" + address.Repo))
	im.openJournal()
	err = im.run(ctx)
	if lost := im.journal.Close(err == nil); lost != nil {
		err = errors.Join(err, fmt.Errorf("the next import cannot resume this one: %s", lost.Error()))
	}
	if err != nil {
		return nil, err
	}
	return &Imported{im.added, ref, im.snapshot.Commit, client.Received()}, nil
}

func defaultRef(a hub.Address) string {
	tagged := a.Repo + ":" + a.Revision
	if _, err := catalog.ParseTarget(tagged); err != nil || a.Revision == hub.DefaultRevision {
		return a.Repo
	}
	return tagged
}

type importer struct {
	store    *Store
	from     string
	plan     addPlan
	snapshot *hub.Snapshot
	key      merkle.ID // stands for the root, which is not known yet, in the transfer's claim
	journal  *hub.Journal
	files    map[string]*hubFile
	added    Added
}

// A retryableError is one that another attempt may not meet.
type retryableError struct{ error }

func (r retryableError) Unwrap() error { return r.error }

func (im *importer) run(ctx context.Context) error {
	for attempt := 1; ; attempt++ {
		err := im.attempt(ctx)
		if errors.Is(err, errOlderScheme) {
			im.restartInScheme1()
			err = im.attempt(ctx)
		}
		retryable := errors.As(err, new(retryableError)) || errors.As(err, new(*repo.IncompleteError))
		if !retryable || attempt == addAttempts {
			return err
		}
	}
}

func (im *importer) openJournal() {
	im.journal = hub.OpenJournal(userdir.Cache("imports", im.key.String()))
}

// restartInScheme1 makes the next attempt cut anew what has been downloaded.
func (im *importer) restartInScheme1() {
	im.plan.scheme = merkle.Scheme
	im.added.DeltaBytes, im.added.NewBytes = 0, 0
	// A journal offers only what it held when it was opened. Losing it costs a download, and nothing else.
	_ = im.journal.Close(false)
	im.openJournal()
}

func (im *importer) attempt(ctx context.Context) error {
	// The Writer outlives ctx, to keep what has arrived when the import is interrupted.
	w, err := im.store.repo().NewTransfer(context.WithoutCancel(ctx), im.key)
	if err != nil {
		return err
	}
	defer w.Close()
	listing, notes, err := im.list(ctx, w.View)
	if err != nil {
		return err
	}
	plan := im.plan // a copy, since admitting adds to it
	listing = listing.InScheme(plan.scheme)
	plan.expect.reread = func(tree *merkle.Version) ([]scan.Input, error) {
		if err := w.Seal(); err != nil {
			return nil, err
		}
		return scan.InputsOf(w, tree, nil), nil
	}
	if err := plan.admit(ctx, listing); err != nil {
		return err
	}
	a, err := intake.NewWriter(ctx, w, plan.hints, listing)
	if err != nil {
		return err
	}
	store := a.Visitor()
	scanned, report, err := plan.expect.scan(ctx, listing, scan.Visitor{Tensor: store.Tensor, Piece: func(s *chunk.Scratch, p *scan.Piece) error {
		im.journal.Note(im.files[p.File].File, p.Offset, merkle.Chunk{ID: p.ID, Size: len(p.Data)})
		return store.Piece(s, p)
	}}, plan.progress.Start("importing", listing.Size()))
	err = cmp.Or(err, w.Seal())
	if err == nil {
		err = cmp.Or(im.check(ctx, w, listing, scanned.Version), refusal(listing, report.Problems), im.store.checkScheme(&plan, scanned.Version))
	}
	if err == nil {
		err = w.Commit(scanned.Version, scanned.Nodes, scanned.Sketches, plan.as)
	}
	im.added.count(a)
	if err != nil {
		return err
	}
	w.EndTransfer()
	im.added.describe(a, scanned.Version, slices.Concat(notes, listing.Notes, report.Notes, im.store.schemeNotes(listing), plan.latestNotes(scanned.Root)))
	return nil
}

func (im *importer) list(ctx context.Context, view *repo.View) (_ *scan.Listing, notes []string, err error) {
	var inputs []scan.Input
	finder := &chunkFinder{view, im.journal, im.plan.hints}
	for _, f := range im.snapshot.Files {
		if why := scan.NeverTaken(f.Path); why != "" {
			notes = append(notes, fmt.Sprintf("left out %q: %s", f.Path, why))
			continue
		}
		if im.files[f.Path] == nil {
			im.files[f.Path] = &hubFile{File: f}
		}
		inputs = append(inputs, im.files[f.Path].input(finder))
	}
	listing, err := scan.ListInputs(ctx, im.from, inputs, im.plan.list)
	if errors.Is(err, ErrCorrupt) && listing != nil {
		for _, f := range im.files {
			if listing.Damage(f.Path) != "" {
				err = f.downloadAfresh(err)
			}
		}
	}
	return listing, notes, err
}

// check holds the tree to the hub's hashes. Those cover the bytes that were
// stored but not the headers, which were read apart, so it parses these again.
func (im *importer) check(ctx context.Context, w *repo.Writer, listing *scan.Listing, tree *merkle.Version) error {
	var wrong []error
	for _, stored := range tree.Files {
		if err := im.files[stored.Path].check(stored.SHA256); err != nil {
			wrong = append(wrong, fmt.Errorf("%s/%s: %w", im.from, stored.Path, err))
		}
	}
	if len(wrong) > 0 {
		return errors.Join(wrong...)
	}
	again, err := scan.ListInputs(ctx, im.from, scan.InputsOf(w, tree, nil), scan.ListOptions{AllowDamaged: true, Scheme: listing.Scheme()})
	if errors.Is(err, ErrCorrupt) {
		return retryableError{err} // a chunk that the store claimed to have; now it knows better
	} else if err != nil {
		return err
	}
	for _, stored := range tree.Files {
		_, first, _ := listing.Find(stored.Path)
		_, second, _ := again.Find(stored.Path)
		if first.Set != second.Set || !reflect.DeepEqual(first.Tensors, second.Tensors) {
			im.files[stored.Path].Forget()
			return retryableError{hub.Mismatch(fmt.Errorf("%s/%s: its header read differently at different times", im.from, stored.Path))}
		}
	}
	return nil
}
