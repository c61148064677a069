package sync

import (
	"cmp"
	"context"

	"mstore/merkle"
	"mstore/store"
)

// A Report says what a transfer cost, or would cost.
type Report struct {
	Root merkle.ID `json:"root"`

	FullSyncBytes        int64   `json:"full_sync_bytes"`        // the size of the version's files
	IncrementalSyncBytes int64   `json:"incremental_sync_bytes"` // all that crosses the link, both ways
	SavingsBytes         int64   `json:"savings_bytes"`
	SavingsPercentage    float64 `json:"savings_percentage"`
	RoundTrips           int     `json:"round_trips"` // those made at once count as one
	Exact                bool    `json:"exact"`       // false if an estimate sampled the chunks

	// These three split FullSyncBytes by how each chunk travels.
	IdenticalBytes int64 `json:"identical_bytes"` // not at all: the receiver has it
	DeltaBytes     int64 `json:"delta_bytes"`     // against a relative
	NewBytes       int64 `json:"new_bytes"`       // alone
	// What the last two shrink to.
	DeltaSentBytes int64 `json:"delta_sent_bytes"`
	NewSentBytes   int64 `json:"new_sent_bytes"`

	// CreatesStore means that a push found no store at the remote's location. A server never lacks one.
	CreatesStore bool `json:"creates_store,omitempty"`

	// SuggestedBase is the ref of a version that only the receiver has, and that would have saved much of the transfer as its base.
	SuggestedBase string `json:"suggested_base,omitempty"`

	// Only the push of a part sets these. Root is then the whole version's, and zero until that is complete.
	Complete     bool  `json:"complete,omitempty"`
	MissingParts []int `json:"missing_parts,omitempty"`

	Notes []string `json:"notes,omitempty"` // advice, such as what a missing base would save
}

// Add includes a later transfer in the report, and takes over its Root.
func (r *Report) Add(later *Report) {
	r.Exact = later.Exact && (r.Exact || r.Root.IsZero())
	r.Root, r.Complete, r.MissingParts = later.Root, later.Complete, later.MissingParts
	r.FullSyncBytes += later.FullSyncBytes
	r.IncrementalSyncBytes += later.IncrementalSyncBytes
	r.RoundTrips += later.RoundTrips
	r.IdenticalBytes += later.IdenticalBytes
	r.DeltaBytes += later.DeltaBytes
	r.NewBytes += later.NewBytes
	r.DeltaSentBytes += later.DeltaSentBytes
	r.NewSentBytes += later.NewSentBytes
	r.CreatesStore = r.CreatesStore || later.CreatesStore
	r.SuggestedBase = cmp.Or(r.SuggestedBase, later.SuggestedBase)
	r.Notes = append(r.Notes, later.Notes...)
	r.derive()
}

func (r *Report) derive() {
	r.SavingsBytes = r.FullSyncBytes - r.IncrementalSyncBytes
	if r.FullSyncBytes > 0 {
		r.SavingsPercentage = 100 * float64(r.SavingsBytes) / float64(r.FullSyncBytes)
	}
}

// Options adjust any transfer.
type Options struct {
	Force    bool // move tags that name other content; in a folder, replace what is in the way
	DryRun   bool // negotiate and report, but change nothing
	Exact    bool // with DryRun, encode every missing chunk instead of a sample
	Progress store.Progress
}

// A usage is how much a Remote has been used.
type usage struct{ bytes, trips int64 }

func newReport(o offer, sum byteCounts) *Report {
	return &Report{
		Root: o.Root, FullSyncBytes: o.Size, Exact: !sum.Sampled, IdenticalBytes: max(0, o.Size-sum.DeltaPlain-sum.AlonePlain),
		DeltaBytes: sum.DeltaPlain, DeltaSentBytes: sum.DeltaSent, NewBytes: sum.AlonePlain, NewSentBytes: sum.AloneSent,
	}
}

// report runs or estimates the transfer. since is what used returned before it began.
func (t *transfer) report(ctx context.Context, used func() usage, since usage, opts Options) (r *Report, err error) {
	t.force, t.dry, t.progress = opts.Force, opts.DryRun, opts.Progress
	for _, e := range []*endpoint{&t.from, &t.to} {
		if e.isBucket() {
			e.clientChunks = t.own()
		}
	}
	var sum byteCounts
	var unsent int64
	if opts.DryRun {
		sum, unsent, err = t.estimate(ctx, opts.Exact)
		unsent += sum.DeltaSent + sum.AloneSent
	} else {
		sum, err = t.run(ctx)
	}
	if err != nil {
		return nil, err
	}
	r = newReport(t.offer, sum)
	now := used()
	r.IncrementalSyncBytes = now.bytes - since.bytes + unsent
	r.RoundTrips = int(now.trips - since.trips)
	r.Notes, r.SuggestedBase, r.CreatesStore = t.notes, t.suggestedBase, t.createsStore
	r.derive()
	return r, nil
}
