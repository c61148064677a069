package sync

import (
	"context"
	"errors"
	"time"

	"mstore/internal/net/wire"
	"mstore/store"
)

// The requests that look after a remote store. It does the work itself, except on S3.
var (
	opVerify = op[verifyRequest, *store.Verdict]{"verify", overWholeStore(ofStore((*storePeer).verifyOnly))}
	opScrub  = op[verifyRequest, *store.Verdict]{"scrub", overWholeStore(ofStore((*storePeer).verifyAndMark))}
	opRemove = op[removeRequest, *store.Removed]{"remove", overNames(ofStore((*storePeer).remove))}
	opPrune  = op[pruneRequest, *store.Removed]{"prune", overNames(ofStore((*storePeer).prune))}
	opGC     = op[gcRequest, *store.Collected]{"gc", overWholeStore(ofStore((*storePeer).gc))}
	opUsage  = op[listRequest, *store.Usage]{"usage", overWholeStore(ofStore((*storePeer).diskUsage))}
)

// A server ignores a field that it does not know, and would then remove too much or too little. So a request
// with later options goes under a name of its own, which an older server refuses.
var (
	opPruneByGlob   = op[pruneRequest, *store.Removed]{"prune-by-glob", opPrune.answer}
	opGCKeepRemoved = op[gcRequest, *store.Collected]{"gc-keep-removed", opGC.answer}
	opGCThorough    = op[gcRequest, *store.Collected]{"gc-thorough", opGC.answer}
)

// A caretaker answers them.
type caretaker struct {
	store *store.Store
	hide  concealer
}

type verifyRequest struct {
	Ref string `cbor:"1,keyasint,omitempty"`
}

type removeRequest struct {
	Refs   []string `cbor:"1,keyasint"`
	All    bool     `cbor:"2,keyasint,omitempty"`
	DryRun bool     `cbor:"3,keyasint,omitempty"`
}

type pruneRequest struct {
	Name      string   `cbor:"1,keyasint"`
	KeepLast  int      `cbor:"2,keyasint,omitempty"`
	KeepEvery int      `cbor:"3,keyasint,omitempty"`
	KeepBest  []string `cbor:"4,keyasint,omitempty"`
	DryRun    bool     `cbor:"5,keyasint,omitempty"`
	KeepTag   []string `cbor:"6,keyasint,omitempty"` // only for opPruneByGlob, like Slim
	Slim      []string `cbor:"7,keyasint,omitempty"`
}

type gcRequest struct {
	DryRun      bool          `cbor:"1,keyasint,omitempty"`
	Unfinished  bool          `cbor:"2,keyasint,omitempty"`
	KeepRemoved time.Duration `cbor:"3,keyasint,omitempty"` // not for opGC
	Thorough    bool          `cbor:"4,keyasint,omitempty"` // only for opGCThorough
	Purge       bool          `cbor:"5,keyasint,omitempty"` // only for opGCThorough
}

func (c caretaker) verifyOnly(ctx context.Context, req verifyRequest) (*store.Verdict, error) {
	return c.verify(ctx, req.Ref, store.VerifyOptions{ReadOnly: true})
}

func (c caretaker) verifyAndMark(ctx context.Context, req verifyRequest) (*store.Verdict, error) {
	return c.verify(ctx, req.Ref, store.VerifyOptions{})
}

func (c caretaker) verify(ctx context.Context, ref string, opts store.VerifyOptions) (*store.Verdict, error) {
	verdict, err := c.hide.verdict(c.store.Verify(ctx, ref, opts))
	if err == nil {
		hideReasons(ctx, verdict)
	}
	return verdict, err
}

func (c caretaker) remove(ctx context.Context, req removeRequest) (*store.Removed, error) {
	return c.hide.removed(c.store.Remove(ctx, req.Refs, store.RemoveOptions{All: req.All, DryRun: req.DryRun}))
}

func (c caretaker) prune(ctx context.Context, req pruneRequest) (*store.Removed, error) {
	opts := store.PruneOptions{KeepLast: req.KeepLast, KeepEvery: req.KeepEvery, KeepBest: req.KeepBest, KeepTag: req.KeepTag, Slim: req.Slim, DryRun: req.DryRun}
	return c.hide.removed(c.store.Prune(ctx, req.Name, opts))
}

func (c caretaker) gc(ctx context.Context, req gcRequest) (*store.Collected, error) {
	collected, err := c.store.GC(ctx, store.GCOptions{DryRun: req.DryRun, Unfinished: req.Unfinished, KeepRemoved: req.KeepRemoved, Thorough: req.Thorough, Purge: req.Purge})
	if err != nil {
		return nil, err
	}
	collected.Notes = c.hide.texts(collected.Notes)
	return collected, nil
}

func (c caretaker) diskUsage(ctx context.Context, req listRequest) (*store.Usage, error) {
	return c.store.Usage(ctx, req.Name)
}

// Verify is [store.Store.Verify] on the remote. With only the right to read, it marks no damage.
func (r *Remote) Verify(ctx context.Context, ref string, opts store.VerifyOptions) (*store.Verdict, error) {
	s, err := r.asStore(ctx)
	if err != nil {
		return nil, err
	}
	if s != nil {
		return s.Verify(ctx, ref, opts)
	}
	if !opts.ReadOnly {
		verdict, err := opScrub.askWithRetries(ctx, r, verifyRequest{ref})
		if !errors.Is(err, store.ErrDenied) {
			return answered(verdict, err)
		}
	}
	return answered(opVerify.askWithRetries(ctx, r, verifyRequest{ref}))
}

// Remove is [store.Store.Remove] on the remote. It is not tried again if the link
// breaks: NAME:latest would then mean another version.
func (r *Remote) Remove(ctx context.Context, refs []string, opts store.RemoveOptions) (*store.Removed, error) {
	return answered(opRemove.ask(ctx, r.endpoint(), removeRequest{refs, opts.All, opts.DryRun}))
}

// Prune is [store.Store.Prune] on the remote. One that is too old for KeepTag or Slim refuses them, and changes nothing.
func (r *Remote) Prune(ctx context.Context, name string, opts store.PruneOptions) (*store.Removed, error) {
	request := opPrune
	if len(opts.KeepTag)+len(opts.Slim) > 0 {
		request = opPruneByGlob
	}
	return answered(request.askWithRetries(ctx, r, pruneRequest{name, opts.KeepLast, opts.KeepEvery, opts.KeepBest, opts.DryRun, opts.KeepTag, opts.Slim}))
}

// GC is [store.Store.GC] on the remote. Only S3 reports progress. One that is too old for KeepRemoved, Thorough or Purge refuses them, and changes nothing.
func (r *Remote) GC(ctx context.Context, opts store.GCOptions) (*store.Collected, error) {
	s, err := r.asStore(ctx)
	if err != nil {
		return nil, err
	}
	if s != nil {
		return s.GC(ctx, opts)
	}
	request := opGC
	if opts.Thorough || opts.Purge {
		request = opGCThorough
	} else if opts.KeepRemoved != 0 {
		request = opGCKeepRemoved
	}
	return answered(request.askWithRetries(ctx, r, gcRequest{opts.DryRun, opts.Unfinished, opts.KeepRemoved, opts.Thorough, opts.Purge}))
}

// Usage is [store.Store.Usage] on the remote.
func (r *Remote) Usage(ctx context.Context, name string) (*store.Usage, error) {
	return answered(opUsage.askWithRetries(ctx, r, listRequest{name}))
}

// asStore returns the remote's store if this process does its work, or nil.
func (r *Remote) asStore(ctx context.Context) (*store.Store, error) {
	if r.bucket == nil {
		return nil, nil
	}
	opened, err := r.bucket.open(ctx)
	if err != nil {
		return nil, err
	}
	return storeOf(opened), nil
}

// answered guards against a reply of null.
func answered[T any](reply *T, err error) (*T, error) {
	if err == nil && reply == nil {
		return nil, wire.Violation("its answer is empty")
	}
	return reply, err
}
