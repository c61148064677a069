package oci

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"mstore/internal/lib/fault"
	"mstore/internal/repo"
	"mstore/merkle"
)

// This file finds what a digest stands for. It looks only among the versions of the model that the request
// names, so knowing a hash gives nobody a file, and no other model's writer can claim a hash for wrong bytes.

type digestKey struct {
	model      string
	sum        merkle.ID
	isManifest bool
}

func (c *request) keyOf(what content) digestKey {
	return digestKey{c.model.Name, what.SHA256, what.isManifest()}
}

func (c *request) remember(contents ...content) {
	const overhead = 640
	for _, what := range contents {
		c.known.Add(c.keyOf(what), what, overhead+len(c.model.Name)+len(what.Path)+what.memory)
	}
}

func (c *request) rememberFiles(view *repo.View, root merkle.ID) error {
	for f, err := range view.Files(root, "") {
		if err != nil {
			return err
		}
		c.remember(content{File: f, root: root})
	}
	return nil
}

// find returns no View if the model has no such content. Any server can answer, whoever gave out the digest.
func (c *request) find(key digestKey) (content, *repo.View, error) {
	if found, ok := c.known.Get(key); ok {
		if view, err := c.open(found.root); err == nil {
			return found, view, nil
		}
	}
	searches := []search{findFile, findInModelPack, c.findInOllamaImages}
	if key.isManifest {
		searches = searches[1:]
	}
	var damage error // of a version that might have had it
	for _, search := range searches {
		for _, v := range slices.Backward(c.model.Versions) {
			found, view, err := c.searchVersion(search, v.Root, key)
			switch {
			case errors.Is(err, fault.ErrCorrupt) || errors.Is(err, fault.ErrTooNew):
				damage = cmp.Or(damage, err)
			case errors.Is(err, fault.ErrNotFound): // it has just been removed
			case err != nil || view != nil:
				return found, view, err
			}
		}
	}
	return content{}, nil, damage
}

// A search returns those of a version's contents that may have a SHA-256.
type search func(view *repo.View, root, sum merkle.ID) ([]content, error)

func (c *request) searchVersion(search search, root merkle.ID, key digestKey) (found content, in *repo.View, err error) {
	err = c.inTurn(func() error {
		view, err := c.open(root)
		if err != nil {
			return err
		}
		contents, err := search(view, root, key.sum)
		i := slices.IndexFunc(contents, func(what content) bool { return c.keyOf(what) == key })
		if err != nil || i < 0 {
			return err
		}
		found, in = contents[i], view
		_ = c.rememberFiles(view, root) // a client that comes for one comes for the rest; damage elsewhere is not this one's
		c.remember(contents...)
		return nil
	})
	return found, in, err
}

func findFile(view *repo.View, root, sum merkle.ID) ([]content, error) {
	for f, err := range view.Files(root, "") {
		if err != nil || f.SHA256 == sum {
			return []content{{File: f, root: root}}, err
		}
	}
	return nil, nil
}

func findInModelPack(view *repo.View, root, _ merkle.ID) ([]content, error) {
	manifest, config, err := modelPack(view, root)
	return []content{manifest, config}, err
}

func (c *request) findInOllamaImages(view *repo.View, root, sum merkle.ID) ([]content, error) {
	var refused *clientError
	files, err := findOllamaFiles(view, root)
	if errors.As(err, &refused) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	for _, v := range files.variants {
		if v.split {
			continue
		}
		manifest, config, err := c.ollamaImage(view, root, files, v)
		if err != nil && !errors.As(err, &refused) || manifest.SHA256 == sum || config.SHA256 == sum {
			return []content{manifest, config}, err
		}
	}
	return nil, nil
}

// inTurn limits the work whose amount follows from the store, and not from the request. do must not write to the client.
func (c *request) inTurn(do func() error) error {
	select {
	case <-c.searches:
		defer func() { c.searches <- struct{}{} }()
		return do()
	case <-c.r.Context().Done():
		return context.Cause(c.r.Context())
	}
}
