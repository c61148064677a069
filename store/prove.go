package store

import (
	"fmt"
	"strings"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/text"
	"mstore/merkle"
)

// Prove returns the proof that a tensor, or one chunk of it if chunk is not nil,
// belongs to the version. The tensor is named as for [Version.WriteTensor].
func (v *Version) Prove(tensor string, chunk *int) (*merkle.Proof, error) {
	set, t, err := v.findTensor(tensor, chunk)
	if err != nil {
		return nil, err
	}
	proof, err := merkle.Prove(v.opened().Source, v.Root, set, t.Name, chunk)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", v.opened().Called, err)
	}
	return proof, nil
}

// findTensor resolves NAME or SET:NAME, and makes sure that it has the chunk, if one is given.
func (v *Version) findTensor(name string, chunk *int) (inSet string, found merkle.Named, err error) {
	tree, err := v.Tree()
	if err != nil {
		return "", found, err
	}
	var choices []string
	ambiguous, called := false, v.opened().Called
	for _, set := range tree.Sets {
		bare, qualified := strings.CutPrefix(name, set.Name+":")
		for _, t := range set.Tensors {
			if t.Name != name && (!qualified || t.Name != bare) {
				continue
			}
			choices = append(choices, set.Name+":"+t.Name)
			if found.Tensor == nil {
				inSet, found = set.Name, t
			}
			ambiguous = ambiguous || found.ID != t.ID
		}
	}
	switch {
	case found.Tensor == nil:
		err = fault.WithHint(fault.Errorf(ErrNotFound, "%s has no tensor %q", called, name), "`mstore show --tensors` lists them")
	case ambiguous:
		err = fault.Errorf(ErrUsage, "%s has several tensors called %q; choose one of %q", called, name, choices)
	case chunk != nil && (*chunk < 0 || *chunk >= len(found.Chunks)):
		err = fault.Errorf(ErrUsage, "%q has no chunk %d: it has %s, counted from 0", name, *chunk, text.Count(len(found.Chunks), "chunk"))
	}
	return inSet, found, err
}
