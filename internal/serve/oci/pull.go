package oci

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/opencontainers/go-digest"

	"mstore/internal/lib/fault"
	"mstore/internal/repo"
	"mstore/internal/repo/catalog"
	"mstore/merkle"
)

func (c *request) manifest(reference string) error {
	c.w.Header().Set("Vary", "Accept")
	if strings.Contains(reference, ":") {
		return c.sendByDigest(reference, true)
	}
	root, wanted := c.rootOf(reference), ""
	if root.IsZero() && wantsOllama(c.r) {
		root, wanted = c.variantOf(reference)
	}
	unknown := refusal(http.StatusNotFound, codeManifestUnknown, "%s has no tag or version %.200s", c.model.Name, reference)
	if root.IsZero() {
		return unknown
	}
	view, err := c.open(root)
	if errors.Is(err, fault.ErrNotFound) {
		return unknown // it has just been removed
	} else if err != nil {
		return err
	}
	manifest, config, err := c.manifestOf(view, root, wanted)
	if err != nil {
		return err
	}
	// The client will ask for these next.
	c.remember(manifest, config)
	if err := c.rememberFiles(view, root); err != nil {
		return err
	}
	return c.send(view, manifest)
}

func (c *request) manifestOf(view *repo.View, root merkle.ID, wantedVariant string) (manifest, config content, err error) {
	if !wantsOllama(c.r) {
		return modelPack(view, root)
	}
	err = c.inTurn(func() error {
		files, err := findOllamaFiles(view, root)
		if err != nil {
			return err
		}
		v, err := files.choose(wantedVariant)
		if err == nil {
			manifest, config, err = c.ollamaImage(view, root, files, v)
		}
		return err
	})
	return manifest, config, err
}

// rootOf reads a tag, or else the start of a root. It returns the zero ID for neither.
func (c *request) rootOf(reference string) merkle.ID {
	if root, ok := c.model.Tags[reference]; ok {
		return root
	}
	if ref, err := catalog.ParseRef(c.model.Name + "@" + reference); err == nil {
		if v, err := c.model.Resolve(ref); err == nil {
			return v.Root
		}
	}
	return merkle.ID{}
}

// variantOf reads TAG-VARIANT with the longest tag that there is, or else a variant of the latest version.
func (c *request) variantOf(reference string) (root merkle.ID, variant string) {
	for end := strings.LastIndex(reference, "-"); end > 0; end = strings.LastIndex(reference[:end], "-") {
		if root := c.rootOf(reference[:end]); !root.IsZero() && end+1 < len(reference) {
			return root, reference[end+1:]
		}
	}
	return c.model.Tags[catalog.Latest], reference
}

// open starts reading one of the model's versions.
func (c *request) open(root merkle.ID) (*repo.View, error) {
	_, err := c.repo.Resolve(c.r.Context(), catalog.Ref{Name: c.model.Name, Root: root.String()})
	return c.repo.View(c.r.Context()), err
}

func (c *request) blob(reference string) error { return c.sendByDigest(reference, false) }

func (c *request) sendByDigest(reference string, isManifest bool) error {
	parsed, err := digest.Parse(reference)
	if err != nil && !errors.Is(err, digest.ErrDigestUnsupported) {
		return refusal(http.StatusBadRequest, codeDigestInvalid, "%.200q is not a digest", reference)
	}
	if err == nil && parsed.Algorithm() == digest.SHA256 {
		sum, _ := merkle.ParseID(parsed.Encoded()) // Parse has checked it
		found, view, err := c.find(digestKey{c.model.Name, sum, isManifest})
		if err != nil {
			return err
		} else if view != nil {
			return c.send(view, found)
		}
	}
	if isManifest {
		return refusal(http.StatusNotFound, codeManifestUnknown, "%s has no manifest %.200s", c.model.Name, reference)
	}
	return refusal(http.StatusNotFound, codeBlobUnknown, "%s has no blob %.200s", c.model.Name, reference)
}

func (c *request) send(view *repo.View, what content) (err error) {
	header, sum := c.w.Header(), digestOf(what.SHA256).String()
	header.Set(digestHeader, sum)
	if what.isManifest() {
		header.Set("Content-Type", what.mediaType)
	} else {
		header.Set("Location", "./"+sum) // ollama asks where to send its ranges, and insists on an answer
	}
	if what.write == nil {
		err = c.sender.File(c.w, c.r, view, what.File)
	} else {
		err = c.sender.Document(c.w, c.r, what.SHA256, what.Size, func(w io.Writer) error { return what.write(view, &jsonWriter{w: w}) })
	}
	if err != nil {
		return fmt.Errorf("%s@%s: %w", c.model.Name, what.root.Short(), err)
	}
	return nil
}
