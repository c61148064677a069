package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"mstore/internal/attest/manifest"
	"mstore/internal/attest/signing"
	"mstore/internal/lib/fault"
	"mstore/internal/net/address"
	"mstore/store"
)

// attestOptions are what manifest and sign share.
type attestOptions struct {
	store.AttestOptions
	output string
	force  bool
}

func (o *attestOptions) register(cmd *cobra.Command, output string) {
	cmd.Flags().StringVarP(&o.output, "output", "o", "", output)
	cmd.Flags().BoolVar(&o.force, "force", false, "replace the -o file even if it is something else")
	readFlags(cmd.Flags(), &o.ReadOptions)
}

// attest makes the document about a REF or PATH, and writes it to the file or to standard output.
func (a *app) attest(ctx context.Context, arg string, o *attestOptions) (err error) {
	o.Output, err = o.checkOutput()
	if err != nil {
		return err
	}
	o.Progress = a.report()
	var doc *store.Attestation
	v, err := a.unlessPath(ctx, arg)
	if err == nil && v != nil {
		doc, err = v.Attest(o.AttestOptions)
	} else if err == nil {
		doc, err = store.Attest(ctx, arg, o.AttestOptions)
	}
	if err != nil {
		return err
	}
	a.warn(doc.Notes)
	if o.output == "" {
		_, _ = a.out.Write(doc.Data) // errors surface in Flush
		err = a.out.Flush()
		if err == nil && !a.quiet {
			fmt.Fprintln(os.Stderr, "sha256", doc.SHA256)
		}
		return err
	}
	if err := os.WriteFile(o.output, doc.Data, 0o666); err != nil {
		return err
	}
	return result(a, doc, []string{doc.Root.String()}, func() {
		a.printf("wrote %s", o.output)
		a.table([][]string{{"  root", doc.Root.String()}, {"  sha256", doc.SHA256.String()}})
	})
}

// checkOutput returns the output file if it exists. It may be an earlier document
// of the same sort, but not a key or a model that a slip of the hand has named.
func (o *attestOptions) checkOutput() (fs.FileInfo, error) {
	if o.output == "" {
		info, _ := os.Stdout.Stat() // it may have been redirected into the folder
		return info, nil
	}
	info, err := os.Stat(o.output)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		_, err = os.Stat(filepath.Dir(o.output))
		return nil, fault.WithHint(err, "make the folder for -o first")
	case err == nil && info.IsDir():
		return nil, fault.Errorf(store.ErrUsage, "-o %s is a folder: name a file", o.output)
	case err != nil || o.force || info.Size() == 0:
		return info, err
	}
	data, _, _ := manifest.ReadText(o.output, manifest.MaxSize, "a manifest") // what cannot be read is neither sort
	if o.Format == store.FormatSignature {
		if signing.IsBundle(data) {
			return info, nil
		}
	} else if _, err := manifest.Parse(data); err == nil {
		return info, nil
	}
	return nil, fault.WithHint(fault.Errorf(store.ErrConflict, "%s exists, and is some other kind of file", o.output), "choose another name, or replace it with --force")
}

// unlessPath is refOrPath for a command that reads a path itself. For one it returns nil.
func (a *app) unlessPath(ctx context.Context, arg string) (*store.Version, error) {
	if address.IsPath(arg) {
		return nil, nil
	}
	if _, err := os.Lstat(arg); err == nil {
		_, err := a.stored(ctx, arg)
		if errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrUsage) {
			return nil, nil
		}
	}
	return a.refOrPath(ctx, arg, store.ReadOptions{})
}
