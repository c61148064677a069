package sync

import (
	"cmp"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/lib/fault"
	"mstore/internal/repo"
	"mstore/merkle"
	"mstore/store"
)

// This file keeps a transfer to what its receiver can read.

// firstFormat is that of the first release's stores and bundles.
const firstFormat = 1

// greetingOf returns what a receiver says that it reads, if it keeps to this store format.
func greetingOf(format int) greetReply {
	greeting := greetReply{Methods: chunk.MethodsOf(format)}
	if format > firstFormat {
		greeting.Scheme = merkle.NewestScheme
	}
	return greeting
}

func (g greetReply) scheme() int { return cmp.Or(g.Scheme, merkle.Scheme) }

// listedMethods returns the methods that a peer's list stands for.
func listedMethods(list []codec.Method) chunk.Methods {
	if len(list) == 0 {
		return chunk.MethodsOf(firstFormat)
	}
	return list
}

// checkScheme refuses a version that the receiver could not read.
func (g greetReply) checkScheme(name string, tree *merkle.Version) error {
	if tree.Scheme <= g.scheme() {
		return nil
	}
	err := fault.Errorf(fault.ErrTooNew, "%s@%s uses scheme %d, and the receiver takes only scheme %d", name, tree.Root.Short(), tree.Scheme, g.scheme())
	return fault.WithHint(err, "upgrade mstore on the receiving side, and run `mstore upgrade` on its store; or add or push the version's files there")
}

// An openVersion is a version on the sender's side. Its zero value is no version.
type openVersion struct {
	*repo.Opened
	root merkle.ID
}

func open(v *store.Version) openVersion {
	if v == nil {
		return openVersion{}
	}
	return openVersion{repo.Unwrap(v), v.Root}
}

// dependsOnScheme reports whether these are plain files that the first scheme gives another root.
func (v openVersion) dependsOnScheme() bool {
	return v.Opened != nil && v.InScheme != nil && v.Scheme > merkle.Scheme
}

// upToScheme hashes plain files again if the receiver does not take their scheme. A stored version stays as it is.
func (v openVersion) upToScheme(scheme int) (openVersion, error) {
	if !v.dependsOnScheme() {
		return v, nil
	}
	opened, root, err := v.InScheme(scheme)
	return openVersion{opened, root}, err
}
