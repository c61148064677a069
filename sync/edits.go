package sync

import (
	"context"

	"mstore/internal/repo/catalog"
	"mstore/internal/serve/scope"
	"mstore/internal/serve/tokens"
	"mstore/merkle"
	"mstore/store"
)

// The requests that read a model's log, or add to it and move no data.
var (
	opLog       = op[listRequest, []store.LogEntry]{"log", overNames(ofStore((*storePeer).log))}
	opTag       = editOp("tag", tagVersion)
	opLabel     = editOp("label", labelVersion)
	opMove      = editOp("move", moveModel)
	opProtect   = editOp("protect", protectTags)
	opUnprotect = editOp("unprotect", unprotectTags)
	opUndo      = op[undoRequest, *store.Undone]{"undo", overNames(ofStore((*storePeer).undo))}
)

type tagRequest struct {
	Ref    string `cbor:"1,keyasint"`
	NewRef string `cbor:"2,keyasint"`
	Force  bool   `cbor:"3,keyasint,omitempty"`
}

type labelRequest struct {
	Ref     string            `cbor:"1,keyasint"`
	Set     map[string]string `cbor:"2,keyasint,omitempty"`
	Remove  []string          `cbor:"3,keyasint,omitempty"`
	Message *string           `cbor:"4,keyasint"` // null keeps the message, and an empty text clears it
}

type moveRequest struct {
	Name    string `cbor:"1,keyasint"`
	NewName string `cbor:"2,keyasint"`
}

type undoRequest struct {
	Name  string `cbor:"1,keyasint"`
	Entry int    `cbor:"2,keyasint,omitempty"`
}

// An editReply carries a result that has no notes of its own, and the store's warnings.
type editReply[Result any] struct {
	Result   *Result  `cbor:"1,keyasint"`
	Warnings []string `cbor:"2,keyasint,omitempty"`
}

// editOp returns the request that has a store run edit.
func editOp[Request, Result any](name string, edit func(context.Context, *store.Store, Request) (*Result, error)) op[Request, editReply[Result]] {
	answer := func(p *storePeer, ctx context.Context, req Request) (editReply[Result], error) {
		c := p.caretaker
		result, err := edit(ctx, c.store, req)
		return editReply[Result]{result, c.hide.texts(c.store.Warnings())}, err
	}
	return op[Request, editReply[Result]]{name, overNames(ofStore(answer))}
}

// askEdit does not try again if the link breaks: the edit may have been made, and its ref may then mean another version.
func askEdit[Request, Result any](ctx context.Context, r *Remote, o op[Request, editReply[Result]], req Request) (*Result, error) {
	reply, err := o.ask(ctx, r.endpoint(), req)
	r.warnings.Store(&reply.Warnings)
	return answered(reply.Result, err)
}

func tagVersion(ctx context.Context, s *store.Store, req tagRequest) (*merkle.ID, error) {
	target, err := catalog.ParseTarget(req.NewRef)
	if err != nil {
		return nil, err
	}
	var root merkle.ID
	err = withForce(ctx, target.Name, req.Force, func(force bool) (err error) {
		root, err = s.Tag(ctx, req.Ref, req.NewRef, store.TagOptions{Force: force})
		return err
	})
	return &root, err
}

func labelVersion(ctx context.Context, s *store.Store, req labelRequest) (*store.Info, error) {
	info, err := s.Label(ctx, req.Ref, store.LabelOptions{Set: req.Set, Remove: req.Remove, Message: req.Message})
	return &info, err
}

func moveModel(ctx context.Context, s *store.Store, req moveRequest) (*store.Moved, error) {
	return s.Move(ctx, req.Name, req.NewName)
}

func protectTags(ctx context.Context, s *store.Store, req resolveRequest) (*store.Protection, error) {
	return s.Protect(ctx, req.Ref)
}

func unprotectTags(ctx context.Context, s *store.Store, req resolveRequest) (*store.Protection, error) {
	return s.Unprotect(ctx, req.Ref)
}

func (c caretaker) log(ctx context.Context, req listRequest) ([]store.LogEntry, error) {
	return c.store.Log(hidingOtherModels(ctx), req.Name)
}

func (c caretaker) undo(ctx context.Context, req undoRequest) (*store.Undone, error) {
	undone, err := c.store.Undo(hidingOtherModels(ctx), req.Name, store.UndoOptions{Entry: req.Entry})
	if err == nil {
		undone.Notes = c.hide.texts(undone.Notes)
	}
	return undone, err
}

// hidingOtherModels keeps a log from naming the models that the request may not read.
func hidingOtherModels(ctx context.Context) context.Context {
	if scope.From(ctx) == nil {
		return ctx
	}
	grant := tokens.From(ctx)
	return catalog.WithHidden(ctx, func(name string) bool { return !grant.May(tokens.Read, name) })
}

// Log is [store.Store.Log] on the remote.
func (r *Remote) Log(ctx context.Context, name string) ([]store.LogEntry, error) {
	return opLog.askWithRetries(ctx, r, listRequest{name})
}

// Tag is [store.Store.Tag] on the remote. Like Label, Move, Protect, Unprotect and Undo, it is
// not tried again if the link breaks. [Remote.Log] then tells whether it was done.
func (r *Remote) Tag(ctx context.Context, ref, newRef string, opts store.TagOptions) (merkle.ID, error) {
	root, err := askEdit(ctx, r, opTag, tagRequest{ref, newRef, opts.Force})
	if err != nil {
		return merkle.ID{}, err
	}
	return *root, nil
}

// Label is [store.Store.Label] on the remote.
func (r *Remote) Label(ctx context.Context, ref string, opts store.LabelOptions) (store.Info, error) {
	info, err := askEdit(ctx, r, opLabel, labelRequest{ref, opts.Set, opts.Remove, opts.Message})
	if err != nil {
		return store.Info{}, err
	}
	return *info, nil
}

// Move is [store.Store.Move] on the remote.
func (r *Remote) Move(ctx context.Context, name, newName string) (*store.Moved, error) {
	return askEdit(ctx, r, opMove, moveRequest{name, newName})
}

// Protect is [store.Store.Protect] on the remote.
func (r *Remote) Protect(ctx context.Context, ref string) (*store.Protection, error) {
	return askEdit(ctx, r, opProtect, resolveRequest{ref})
}

// Unprotect is [store.Store.Unprotect] on the remote.
func (r *Remote) Unprotect(ctx context.Context, ref string) (*store.Protection, error) {
	return askEdit(ctx, r, opUnprotect, resolveRequest{ref})
}

// Undo is [store.Store.Undo] on the remote.
func (r *Remote) Undo(ctx context.Context, name string, opts store.UndoOptions) (*store.Undone, error) {
	return answered(opUndo.ask(ctx, r.endpoint(), undoRequest{name, opts.Entry}))
}

// Warnings is [store.Store.Warnings], as the remote gave them at the last Tag, Label, Move, Protect or Unprotect.
func (r *Remote) Warnings() []string {
	if warnings := r.warnings.Load(); warnings != nil {
		return *warnings
	}
	return nil
}
