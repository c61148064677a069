package hubapi

import (
	"bufio"
	"bytes"
	"io"

	"go.yaml.in/yaml/v3"

	"mstore/internal/repo"
	"mstore/merkle"
)

const (
	maxFrontMatter = 1 << 20  // only so much of a model card is searched
	cardBufferSize = 32 << 10 // within what a connection is allowed
	maxCardField   = 1 << 10
)

// A modelCard is what transformers' pipeline asks a hub about a model, when it is given no task.
type modelCard struct {
	PipelineTag string `json:"pipeline_tag,omitempty" yaml:"pipeline_tag"`
	LibraryName string `json:"library_name,omitempty" yaml:"library_name"`
}

// modelCard reads the front matter of a version's README.md.
func (c *request) modelCard(view *repo.View, root merkle.ID) (card modelCard, err error) {
	readme, found, err := view.FileAt(root, "README.md")
	if !found {
		return card, err
	}
	text := c.sender.Open(c.r.Context(), view, readme, 0, min(readme.Size, maxFrontMatter))
	defer text.Close()
	card, err = parseModelCard(text, make([]byte, cardBufferSize))
	if err != nil || card.PipelineTag == "" || card.LibraryName != "" {
		return card, err
	}
	// Many cards name no library, and transformers refuses a model that has none.
	_, hasConfig, err := view.FileAt(root, "config.json")
	if hasConfig {
		card.LibraryName = "transformers"
	}
	return card, err
}

// parseModelCard gives the YAML parser only the fields that are wanted. The rest can be
// long tables of results, or aliases that expand without end. A field that is no YAML is left out.
func parseModelCard(text io.Reader, buf []byte) (card modelCard, err error) {
	lines := bufio.NewScanner(text)
	lines.Buffer(buf, len(buf))
	lines.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		if len(data) == len(buf) && !bytes.ContainsRune(data, '\n') {
			return len(data), data, nil // a longer line comes in parts
		}
		return bufio.ScanLines(data, atEOF)
	})
	var field []byte // the lines so far of a wanted field
	inFrontMatter := false
	for lines.Scan() {
		line := bytes.TrimRight(bytes.TrimPrefix(lines.Bytes(), []byte("\ufeff")), " \t")
		isFence := string(line) == "---"
		switch {
		case len(line) == 0:
		case !inFrontMatter && !isFence:
			return card, nil
		case !inFrontMatter:
			inFrontMatter = true
		case line[0] == ' ':
			if field != nil && len(field)+len(line) <= maxCardField {
				field = append(append(field, '\n'), line...)
			}
		default:
			if field != nil {
				_ = yaml.Unmarshal(field, &card)
				field = nil
			}
			if isFence {
				return card, nil
			}
			wanted := bytes.HasPrefix(line, []byte("pipeline_tag")) || bytes.HasPrefix(line, []byte("library_name"))
			if wanted && len(line) <= maxCardField {
				field = bytes.Clone(line)
			}
		}
	}
	return modelCard{}, lines.Err() // front matter that does not end is none
}
