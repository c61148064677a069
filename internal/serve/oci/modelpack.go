package oci

import (
	"path"
	"slices"
	"strings"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"mstore/internal/repo"
	"mstore/merkle"
)

// This file makes a version's ModelPack artifact. Users pin its digest, so no byte that it writes may change.

const (
	packArtifact = "application/vnd.cncf.model.manifest.v1+json"
	packConfig   = "application/vnd.cncf.model.config.v1+json"

	packWeight       = "application/vnd.cncf.model.weight.v1.raw"
	packWeightConfig = "application/vnd.cncf.model.weight.config.v1.raw"
	packDoc          = "application/vnd.cncf.model.doc.v1.raw"
	packCode         = "application/vnd.cncf.model.code.v1.raw"

	packFilePath = "org.cncf.model.filepath"
)

// packTypeOf guesses a file's role from its name. ModelPack has no type for a file of unknown use.
func packTypeOf(filePath string) string {
	name := strings.ToLower(path.Base(filePath))
	endsIn := func(extensions string) bool { return slices.Contains(strings.Fields(extensions), path.Ext(name)) }
	switch {
	case endsIn(".safetensors .gguf .bin .pt .pth .ckpt .distcp .onnx .onnx_data .npy .npz .msgpack .h5 .nemo"):
		return packWeight
	case endsIn(".py .ipynb .sh"):
		return packCode
	case endsIn(".md .rst .pdf .png .jpg .jpeg .svg") || isLicence(name):
		return packDoc
	}
	return packWeightConfig
}

func isLicence(name string) bool {
	stem, _, _ := strings.Cut(strings.ToLower(name), ".")
	return stem == "license" || stem == "licence"
}

// modelPack returns a version's manifest and its config. The layers are the files themselves.
func modelPack(view *repo.View, root merkle.ID) (manifest, config content, err error) {
	config, err = newDocument(view, root, packConfig, func(view *repo.View, out *jsonWriter) error {
		out.text(`{"descriptor":{"revision":"` + root.String() + `"},"config":{},"modelfs":{"type":"layers","diffIds":[`)
		err := writeFiles(view, root, out, func(f repo.File) string { return marshalled(digestOf(f.SHA256)) })
		out.text("]}}")
		return err
	})
	if err != nil {
		return manifest, config, err
	}
	configFile := config.File
	manifest, err = newDocument(view, root, v1.MediaTypeImageManifest, func(view *repo.View, out *jsonWriter) error {
		out.text(`{"schemaVersion":2,"mediaType":"` + v1.MediaTypeImageManifest + `","artifactType":"` + packArtifact + `"`)
		out.text(`,"config":` + marshalled(describe(packConfig, configFile)) + `,"layers":[`)
		err := writeFiles(view, root, out, func(f repo.File) string {
			layer := describe(packTypeOf(f.Path), f)
			layer.Annotations = map[string]string{v1.AnnotationTitle: f.Path, packFilePath: f.Path}
			return marshalled(layer)
		})
		out.text(`],"annotations":{"` + v1.AnnotationRevision + `":"` + root.String() + `"}}`)
		return err
	})
	return manifest, config, err
}

// writeFiles writes one item for each file.
func writeFiles(view *repo.View, root merkle.ID, out *jsonWriter, item func(repo.File) string) error {
	for f, err := range view.Files(root, "") {
		if err != nil || out.err != nil {
			return err
		}
		out.item(item(f))
	}
	return nil
}
