package bridge

import (
	"errors"

	"mstore/internal/lib/fault"
	"mstore/internal/net/address"
	"mstore/merkle"
	"mstore/store"
	"mstore/sync"
)

// This file has the requests that do what the commands of the same names do.

type lsArgs struct {
	Name string `json:"name"`
}

func (c *call) ls(args lsArgs) (any, error) {
	if args.Name == "" {
		return c.place.reader.Models(c.ctx)
	}
	return c.place.reader.Versions(c.ctx, args.Name)
}

type checkoutArgs struct {
	filter
	Ref    string `json:"ref"`
	Path   string `json:"path"`
	Force  bool   `json:"force"`
	Atomic bool   `json:"atomic"`
}

type checkedOut struct {
	Root  merkle.ID `json:"root"`
	Notes []string  `json:"notes,omitempty"`
}

func (c *call) checkout(args checkoutArgs) (any, error) {
	if c.place.kind != address.Folder {
		return c.place.withRemote(func(r *sync.Remote) (any, error) {
			opts := sync.FolderOptions{Filter: store.Filter(args.filter), Atomic: args.Atomic}
			opts.Force, opts.Progress = args.Force, c.progress
			report, err := r.PullInto(c.ctx, args.Ref, args.Path, opts)
			if err != nil {
				return nil, err
			}
			return checkedOut{report.Root, report.Notes}, nil
		})
	}
	v, err := c.place.store.Version(c.ctx, args.Ref)
	if err != nil {
		return nil, err
	}
	result := checkedOut{Root: v.Root}
	_, err = v.Checkout(args.Path, store.CheckoutOptions{
		Filter: store.Filter(args.filter), Force: args.Force, Atomic: args.Atomic, Progress: c.progress,
		Note: func(note string) { result.Notes = append(result.Notes, note) },
	})
	return result, err
}

type diffArgs struct {
	A string `json:"a"`
	B string `json:"b"`
}

func (c *call) diff(args diffArgs) (any, error) {
	a, err := c.versionOrPath(args.A)
	if err != nil {
		return nil, err
	}
	b, err := c.versionOrPath(args.B)
	if err != nil {
		return nil, err
	}
	return store.Diff(a, b)
}

type transferArgs struct {
	Remote address.Named `json:"remote"`
	Ref    string        `json:"ref"`
	Force  bool          `json:"force"`
	DryRun bool          `json:"dry_run"`
}

func (c *call) push(args transferArgs) (any, error) {
	return c.transfer(args, func(r *sync.Remote, opts sync.Options) (*sync.Report, error) {
		v, err := c.place.store.Version(c.ctx, args.Ref)
		if err != nil {
			return nil, err
		}
		return r.Push(c.ctx, v, sync.PushOptions{Options: opts})
	})
}

func (c *call) pull(args transferArgs) (any, error) {
	return c.transfer(args, func(r *sync.Remote, opts sync.Options) (*sync.Report, error) {
		return r.Pull(c.ctx, c.place.store, args.Ref, opts)
	})
}

func (c *call) transfer(args transferArgs, move func(*sync.Remote, sync.Options) (*sync.Report, error)) (any, error) {
	if c.place.store == nil {
		err := fault.Errorf(fault.ErrUsage, "push and pull need a store in a folder or a bucket on this side")
		return nil, fault.WithHint(err, "open that store, and name this one as the remote")
	}
	r, err := c.OpenRemote(args.Remote)
	if err != nil {
		return nil, err
	}
	report, err := move(r, sync.Options{Force: args.Force, DryRun: args.DryRun, Progress: c.progress})
	return report, errors.Join(err, r.Close())
}
