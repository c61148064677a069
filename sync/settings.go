package sync

import (
	"context"

	"mstore/store"
)

// The requests about how a remote store keeps its data. Each may be repeated.
var (
	opParity    = op[none, *store.Parity]{"parity", overWholeStore(ofStore((*storePeer).parity))}
	opParityOn  = op[none, *store.Parity]{"parity-on", overWholeStore(ofStore((*storePeer).parityOn))}
	opParityOff = op[none, *store.Parity]{"parity-off", overWholeStore(ofStore((*storePeer).parityOff))}
	opUpgrade   = op[none, *store.Upgraded]{"upgrade", overWholeStore(ofStore((*storePeer).upgrade))}
)

func (c caretaker) parity(ctx context.Context, _ none) (*store.Parity, error) {
	return c.hide.parity(c.store.Parity(ctx))
}

func (c caretaker) parityOn(ctx context.Context, _ none) (*store.Parity, error) {
	return c.hide.parity(c.store.SetParity(ctx, true, store.ParityOptions{}))
}

func (c caretaker) parityOff(ctx context.Context, _ none) (*store.Parity, error) {
	return c.hide.parity(c.store.SetParity(ctx, false, store.ParityOptions{}))
}

func (c concealer) parity(p *store.Parity, err error) (*store.Parity, error) {
	if err == nil {
		p.Notes = c.texts(p.Notes)
	}
	return p, err
}

func (c caretaker) upgrade(ctx context.Context, _ none) (*store.Upgraded, error) {
	upgraded, err := c.store.Upgrade(ctx)
	if err == nil {
		upgraded.Notes = c.hide.texts(upgraded.Notes)
	}
	return upgraded, err
}

// Parity is [store.Store.Parity] on the remote.
func (r *Remote) Parity(ctx context.Context) (*store.Parity, error) {
	return answered(opParity.askWithRetries(ctx, r, none{}))
}

// SetParity is [store.Store.SetParity] on the remote. Only S3 reports progress.
func (r *Remote) SetParity(ctx context.Context, on bool, opts store.ParityOptions) (*store.Parity, error) {
	s, err := r.asStore(ctx)
	if err != nil {
		return nil, err
	}
	if s != nil {
		return s.SetParity(ctx, on, opts)
	}
	request := opParityOff
	if on {
		request = opParityOn
	}
	return answered(request.askWithRetries(ctx, r, none{}))
}

// Upgrade is [store.Store.Upgrade] on the remote, which gets the newest format that its own mstore knows.
func (r *Remote) Upgrade(ctx context.Context) (*store.Upgraded, error) {
	return answered(opUpgrade.askWithRetries(ctx, r, none{}))
}
