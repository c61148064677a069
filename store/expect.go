package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"mstore/internal/attest/manifest"
	"mstore/internal/attest/signing"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/scan"
	"mstore/merkle"
)

// Expected says what files must be. All that is set must hold.
type Expected struct {
	Root      *merkle.ID // in any scheme
	Version   *Version
	Manifest  string // the path of a manifest in any [Format] but FormatSignature
	Signature string // the path of a model signature
	Key       string // the path of the public key that must have made it
	// Strict also demands unique tensor names within and across shards, known
	// dtypes, data with no gaps, and indexes that cover the tensors exactly.
	Strict bool
}

// VerifyFiles checks a file or folder, reading it once. It needs no store and
// writes nothing. Differences are in the Verdict, and are no error. Files that
// the filter leaves out are not looked for. Strict alone reads only headers, and
// counts no bytes as checked. The Verdict's notes say what was not checked.
//
// The data of a stored Version is not read, but it is a problem if its store lacks
// some of it or has marked some as damaged.
func VerifyFiles(ctx context.Context, path string, want Expected, opts ReadOptions) (*Verdict, error) {
	if want == (Expected{}) {
		return nil, fault.Errorf(ErrUsage, "there is nothing to check %s against", path)
	}
	c, err := want.load(ctx)
	if errors.Is(err, signing.ErrRejected) {
		return verdictOf(manifest.Report{Problems: []manifest.Problem{{Reason: err.Error()}}}, 0), nil
	} else if err != nil {
		return nil, err
	}
	listOpts := opts.list()
	listOpts.AllowDamaged = true
	c.prepare(&listOpts)
	focused := len(c.claims) == 1 && c.root == nil && !c.strict && c.claims[0].Focus(&listOpts)
	listing, err := scan.List(ctx, path, listOpts)
	if err == nil && len(c.claims) == 0 {
		err = listing.CheckNotEmpty()
	}
	if err == nil {
		listing = listing.InScheme(c.newestScheme())
		err = c.match(ctx, listing)
	}
	if err != nil {
		return nil, err
	}
	notes := listing.Notes
	for _, p := range damageIn(listing) { // it is a problem, or else as expected
		notes = slices.DeleteFunc(notes, func(note string) bool { return strings.HasSuffix(note, p.Reason) })
	}
	if focused && !listing.Lone {
		notes = []string{fmt.Sprintf("checked only %q, which the sidecar is about", c.claims[0].Files[0].Path)}
	}
	notes = append(notes, c.filterNote(listing)...)
	if c.root == nil && len(c.claims) == 0 {
		notes = append(notes, "only the headers were read; a root, a manifest or a stored version checks the data too")
		return verdictOf(manifest.Report{Problems: c.flaws, Notes: notes}, 0), nil
	}
	_, report, err := c.scan(ctx, listing, scan.Visitor{}, work.Progress(opts.Progress).Start("checking", listing.Size()))
	if err != nil {
		return nil, err
	}
	report.Notes = append(notes, report.Notes...)
	verdict := verdictOf(report, listing.Size())
	if want.Version != nil {
		if err := want.Version.addStoredCopy(ctx, verdict, path, c.storedDamage); err != nil {
			return nil, err
		}
	}
	return verdict, nil
}

func verdictOf(r manifest.Report, size int64) *Verdict {
	v := &Verdict{OK: len(r.Problems) == 0, Problems: make([]Problem, len(r.Problems)), CheckedBytes: size, Notes: r.Notes}
	for i, p := range r.Problems {
		v.Problems[i] = Problem{File: p.File, Tensor: p.Tensor, Chunk: p.Chunk, Reason: p.Reason}
	}
	return v
}

// An expectation is an Expected at work. The zero value expects nothing. Its
// methods run in the order in which they are declared.
type expectation struct {
	root         *merkle.ID
	claims       []*manifest.Claim
	strict       bool
	storedDamage error // met while the Version's headers were read

	// reread, if set, gives the files of a tree that has just been scanned. Otherwise they are read from where they were.
	reread func(*merkle.Version) ([]scan.Input, error)

	matches []*manifest.Match
	flaws   []manifest.Problem
}

func (want Expected) load(ctx context.Context) (expectation, error) {
	e := expectation{root: want.Root, strict: want.Strict}
	if (want.Signature == "") != (want.Key == "") {
		return e, fault.Errorf(ErrUsage, "a signature and its public key go together: give both --signature and --key")
	}
	for _, from := range []struct {
		given bool
		read  func() (*manifest.Claim, error)
	}{
		{want.Signature != "", func() (*manifest.Claim, error) { return readSignature(want.Signature, want.Key) }},
		{want.Manifest != "", func() (*manifest.Claim, error) { return manifest.Read(want.Manifest) }},
		{want.Version != nil, func() (*manifest.Claim, error) { return e.claimOf(ctx, want.Version) }},
	} {
		if from.given {
			claim, err := from.read()
			if err != nil {
				return e, err
			}
			e.claims = append(e.claims, claim)
		}
	}
	return e, nil
}

func readSignature(path, keyPath string) (*manifest.Claim, error) {
	key, err := signing.ReadPublicKey(keyPath)
	if err != nil {
		return nil, err
	}
	data, info, err := manifest.ReadText(path, manifest.MaxSize, "a signature")
	if err != nil {
		return nil, err
	}
	claim, err := signing.Open(data, key)
	switch {
	case errors.Is(err, signing.ErrRejected):
		return nil, fault.WithHint(fault.Errorf(ErrCorrupt, "%s: %w", path, err), "check that the key is the publisher's")
	case err != nil:
		err = fault.Errorf(ErrCorrupt, "%s cannot be used as a signature: %w", path, err)
		return nil, fault.WithHint(err, "give a file that `mstore sign` or `model_signing sign key` wrote")
	}
	claim.Origin = info
	return claim, nil
}

// claimOf reads only the version's tree and its files' headers. If the headers
// are damaged in the store, the files' hashes still show whether a copy is good.
func (e *expectation) claimOf(ctx context.Context, v *Version) (*manifest.Claim, error) {
	tree, listing, err := v.listing(ctx)
	if tree != nil && errors.Is(err, ErrCorrupt) {
		e.storedDamage = err
		claim := &manifest.Claim{Called: v.opened().Called}
		for _, f := range tree.Files {
			claim.Files = append(claim.Files, manifest.File{Path: f.Path, Size: f.Size, SHA256: f.SHA256})
		}
		return claim, nil
	} else if err != nil {
		return nil, err
	}
	m, err := manifest.Outline(listing, tree)
	if err != nil {
		return nil, err
	}
	return &manifest.Claim{Manifest: *m, Called: v.opened().Called}, nil
}

func (e *expectation) prepare(opts *scan.ListOptions) {
	for _, c := range e.claims {
		c.Prepare(opts)
	}
}

// newestScheme returns the newest scheme that every claim knows.
func (e *expectation) newestScheme() int {
	newest := merkle.NewestScheme
	for _, c := range e.claims {
		newest = min(newest, cmp.Or(c.Scheme, newest))
	}
	return newest
}

// match does all that needs only names and headers.
func (e *expectation) match(ctx context.Context, l *scan.Listing) error {
	for _, c := range e.claims {
		m, err := c.Match(ctx, l)
		if err != nil {
			return err
		}
		e.matches = append(e.matches, m)
	}
	if !e.strict {
		return nil
	}
	flaws, err := l.Flaws(ctx)
	for _, f := range flaws {
		e.flaws = append(e.flaws, manifest.Problem{File: f.Path, Tensor: f.Tensor, Reason: f.Cause})
	}
	return err
}

// known returns the problems that match has found.
func (e *expectation) known() []manifest.Problem {
	problems := slices.Clone(e.flaws)
	for _, m := range e.matches {
		problems = append(problems, m.Inventory.Problems...)
	}
	return problems
}

// scan is [scan.Listing.Scan], and also returns all that is not as expected.
func (e *expectation) scan(ctx context.Context, l *scan.Listing, visit scan.Visitor, meter *work.Meter) (*scan.Scanned, manifest.Report, error) {
	var needs manifest.Needs
	var report manifest.Report
	if e.root == nil && len(e.matches) == 0 {
		scanned, err := l.Scan(ctx, visit, meter)
		return scanned, manifest.Report{Problems: e.flaws}, err
	}
	for _, m := range e.matches {
		m.AddNeeds(&needs)
	}
	got, err := manifest.Scan(ctx, l, needs, visit, meter)
	if err != nil {
		return nil, report, err
	}
	for _, m := range e.matches {
		r := m.Compare(got)
		report.Problems, report.Notes = append(report.Problems, r.Problems...), append(report.Notes, r.Notes...)
	}
	rooted, err := e.hasRoot(ctx, l, got.Scanned.Version)
	if err != nil {
		return nil, report, err
	}
	if !rooted {
		reason := fmt.Sprintf("the root is %s instead of %s", got.Root, *e.root)
		if how := manifest.RespelledAs(got.Scanned.Version, *e.root); how != "" {
			reason += "; the files would match with their names " + how + ", so a disk or a copying tool has changed those"
		} else if len(e.matches) == 0 && !e.strict {
			report.Problems = damageIn(l)
			report.Notes = []string{"a root alone cannot show what differs; a manifest or a stored version can"}
		}
		report.Problems = append(report.Problems, manifest.Problem{Reason: reason})
	}
	report.Problems = append(report.Problems, e.flaws...)
	return got.Scanned, report, nil
}

// hasRoot reports whether the files of tree have the expected root, if there is
// one. A root does not show its scheme, so it may hash them again in the other.
func (e *expectation) hasRoot(ctx context.Context, l *scan.Listing, tree *merkle.Version) (bool, error) {
	if e.root == nil || *e.root == tree.Root {
		return true, nil
	}
	if l.OwnScheme() == merkle.Scheme {
		return false, nil
	}
	opts := scan.ListOptions{AllowDamaged: true, Scheme: merkle.Scheme}
	if tree.Scheme == merkle.Scheme {
		opts.Scheme = l.OwnScheme()
	}
	other := l.InScheme(opts.Scheme)
	if e.reread != nil {
		inputs, err := e.reread(tree)
		if err != nil {
			return false, err
		}
		other, err = scan.ListInputs(ctx, l.Origin(), inputs, opts)
		if err != nil {
			return false, err
		}
	}
	again, err := other.Scan(ctx, scan.Visitor{}, new(work.Meter))
	if err != nil {
		return false, err
	}
	sameBytes := slices.EqualFunc(again.Files, tree.Files, func(a, b merkle.File) bool { return a.SHA256 == b.SHA256 })
	return sameBytes && again.Root == *e.root, nil
}

func damageIn(l *scan.Listing) (problems []manifest.Problem) {
	for _, in := range l.Inputs() {
		if cause := l.Damage(in.Name); cause != "" {
			problems = append(problems, manifest.Problem{File: in.Name, Reason: cause})
		}
	}
	return problems
}

// refusal is the error of an add whose input has these problems, or nil if it has none.
func refusal(l *scan.Listing, problems []manifest.Problem) error {
	if len(problems) == 0 {
		return nil
	}
	const most = 10
	var lines strings.Builder
	for _, p := range problems[:min(len(problems), most)] {
		fmt.Fprintf(&lines, "\n%s", p)
	}
	if len(problems) > most {
		fmt.Fprintf(&lines, "\nand %d more", len(problems)-most)
	}
	err := fault.Errorf(ErrCorrupt, "%s is not as expected, so nothing was added:%s", l.Origin(), &lines)
	return fault.WithHint(err, "get the files again, or check that they are the ones meant")
}
