package store

import (
	"fmt"

	"mstore/internal/checkout"
	"mstore/internal/scan"
)

// CheckoutOptions adjust [Version.Checkout].
type CheckoutOptions struct {
	Filter Filter
	// Force replaces files that are in the way, and removes other weights beside
	// the version's, even if mstore could not bring them back.
	Force bool
	// Atomic makes the path a symbolic link, switched once to a complete sibling folder.
	Atomic   bool
	Progress Progress
}

// Checkout writes the version's files into dir, and returns the size of those
// that were not there already. No file appears before all are complete and checked.
func (v *Version) Checkout(dir string, opts CheckoutOptions) (written int64, err error) {
	tree, err := v.Tree()
	if err != nil {
		return 0, err
	}
	target, err := checkout.OpenTarget(v.opened().Context, dir, tree, checkout.WriteOptions{
		Filter: scan.Filter(opts.Filter), Force: opts.Force, Atomic: opts.Atomic,
		Executables: v.opened().About.Executables, Restorable: v.opened().Restorable,
	})
	if err != nil {
		return 0, err
	}
	defer target.Close()
	if err := target.Fill(v.opened().Source, target.Wanted(), opts.Progress); err != nil {
		return 0, fmt.Errorf("%s: %w", v.opened().Called, err)
	}
	return target.Finish()
}
