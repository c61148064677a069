package oci

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/opencontainers/image-spec/specs-go"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"mstore/internal/repo"
	"mstore/internal/scan/gguf"
	"mstore/merkle"
)

const (
	dockerManifest = "application/vnd.docker.distribution.manifest.v2+json"
	dockerConfig   = "application/vnd.docker.container.image.v1+json"
	ollamaLayer    = "application/vnd.ollama.image."

	// defaultVariant is taken from a version with several, as llama.cpp does.
	defaultVariant = "Q4_K_M"
	maxGGUFFiles   = 256
)

// wantsOllama tells ollama by its taking Docker's manifest alone. It would store a ModelPack artifact, and then not find a model in it.
func wantsOllama(r *http.Request) bool {
	accepted := strings.Join(r.Header.Values("Accept"), ",")
	return strings.Contains(accepted, dockerManifest) && !strings.Contains(accepted, v1.MediaTypeImageManifest)
}

var splitSuffix = regexp.MustCompile(`-(\d{5})-of-(\d{5})$`)

// A variant is one of the GGUF models in a version.
type variant struct {
	repo.File        // its first part
	name      string // its path in lower case, with dashes for slashes and without the extension and the part's number
	split     bool
}

// fits reports whether the variant's name ends in the words of wanted, such as Q8_0.
func (v variant) fits(wanted string) bool {
	rest, ok := strings.CutSuffix(v.name, strings.ToLower(wanted))
	return ok && wanted != "" && (rest == "" || strings.ContainsAny(rest[len(rest)-1:], "-._"))
}

// ollamaFiles are the files of a version that ollama has a use for.
type ollamaFiles struct {
	variants  []variant
	projector repo.File
	texts     []v1.Descriptor
}

func findOllamaFiles(view *repo.View, root merkle.ID) (found ollamaFiles, _ error) {
	for f, err := range view.Files(root, "") {
		if err != nil {
			return found, err
		}
		name, isGGUF := strings.CutSuffix(strings.ToLower(f.Path), ".gguf")
		base, part := path.Base(name), splitSuffix.FindStringSubmatch(name)
		switch {
		case f.Size == 0:
		case slices.Contains([]string{"template", "system", "params"}, f.Path):
			found.texts = append(found.texts, describe(ollamaLayer+f.Path, f))
		case !isGGUF && base == name && isLicence(name) && len(found.texts) < maxGGUFFiles:
			found.texts = append(found.texts, describe(ollamaLayer+"license", f))
		case !isGGUF || strings.HasPrefix(base, "imatrix") || part != nil && part[1] != "00001":
		case strings.Contains(base, "mmproj"):
			if found.projector.Size == 0 || strings.HasSuffix(base, "f16") {
				found.projector = f
			}
		case len(found.variants) == maxGGUFFiles:
			return found, notForOllama("this version has over %d GGUF models", maxGGUFFiles)
		default:
			name = strings.ReplaceAll(splitSuffix.ReplaceAllString(name, ""), "/", "-")
			found.variants = append(found.variants, variant{f, name, part != nil && part[2] != "00001"})
		}
	}
	return found, nil
}

// notForOllama is not a 404, whose text ollama does not show.
func notForOllama(format string, args ...any) error {
	return refusal(http.StatusNotAcceptable, codeManifestUnknown, format, args...)
}

// choose returns the variant that fits wanted, or with "" the version's default.
func (o ollamaFiles) choose(wanted string) (variant, error) {
	fitting := o.variants
	if wanted != "" || len(fitting) > 1 {
		fitting = slices.DeleteFunc(slices.Clone(fitting), func(v variant) bool { return !v.fits(cmp.Or(wanted, defaultVariant)) })
	}
	if i := slices.IndexFunc(fitting, func(v variant) bool { return v.name == strings.ToLower(wanted) }); i >= 0 {
		fitting = fitting[i:][:1]
	}
	switch {
	case wanted != "" && len(fitting) == 0:
		return variant{}, refusal(http.StatusNotFound, codeManifestUnknown, "there is no such tag, and no GGUF file whose name ends in %.200s", wanted)
	case len(o.variants) == 0:
		return variant{}, notForOllama("this version has no GGUF model, which ollama needs")
	case len(fitting) != 1:
		const shown = 40
		var names []string
		for _, v := range o.variants[:min(shown, len(o.variants))] {
			names = append(names, v.name)
		}
		return variant{}, notForOllama("choose a GGUF file with the tag TAG-END or END, where END is the end of one of these names: %.4000s", strings.Join(names, ", "))
	case fitting[0].split:
		return variant{}, notForOllama("%.200s is one part of a split model, which ollama cannot pull; join the parts with `llama-gguf-split --merge`", fitting[0].Path)
	}
	return fitting[0], nil
}

// ollamaConfig has the fields that ollama shows, or chooses a prompt format by.
type ollamaConfig struct {
	Format   string   `json:"model_format"`
	Family   string   `json:"model_family"`
	Families []string `json:"model_families"`
	Size     string   `json:"model_type"`
	FileType string   `json:"file_type"`
}

// ollamaImage returns the manifest and the config for one variant.
func (c *request) ollamaImage(view *repo.View, root merkle.ID, files ollamaFiles, v variant) (manifest, config content, _ error) {
	header := c.sender.Open(c.r.Context(), view, v.File, 0, v.Size)
	defer header.Close()
	about, err := gguf.ReadAbout(header, v.Size)
	if errors.Is(err, gguf.ErrFormat) || errors.Is(err, gguf.ErrTruncated) || errors.Is(err, gguf.ErrUnsupported) {
		return manifest, config, notForOllama("%.200s: %v", v.Path, err)
	} else if err != nil {
		return manifest, config, fmt.Errorf("%q: %w", v.Path, err)
	}
	config = newSmallDocument(root, dockerConfig, ollamaConfig{"gguf", about.Architecture, []string{about.Architecture}, about.SizeLabel, about.FileType})
	layers := []v1.Descriptor{describe(ollamaLayer+"model", v.File)}
	if files.projector.Size > 0 {
		layers = append(layers, describe(ollamaLayer+"projector", files.projector))
	}
	return newSmallDocument(root, dockerManifest, v1.Manifest{
		Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: dockerManifest,
		Config: describe(dockerConfig, config.File), Layers: append(layers, files.texts...),
	}), config, nil
}
