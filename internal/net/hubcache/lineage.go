package hubcache

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// This file guesses which models were made from which. A wrong guess costs only space, so what cannot be read is passed over.

const maxDescription = 1 << 20

func (m *Model) readLineage(snapshot string) {
	card, _ := readStart(filepath.Join(snapshot, "README.md"), maxDescription)
	m.Bases = append(m.Bases, basesInCard(card)...)
	for _, name := range []string{"adapter_config.json", "config.json"} {
		var config struct {
			Adapted      string          `json:"base_model_name_or_path"`
			LoadedFrom   string          `json:"_name_or_path"`
			Quantisation json.RawMessage `json:"quantization_config"`
			MLX          json.RawMessage `json:"quantization"`
		}
		data, _ := readStart(filepath.Join(snapshot, name), maxDescription)
		_ = json.Unmarshal(data, &config)
		m.Bases = append(m.Bases, config.Adapted, config.LoadedFrom)
		m.quantised = m.quantised || bytes.HasPrefix(config.Quantisation, []byte("{")) || bytes.HasPrefix(config.MLX, []byte("{"))
	}
	m.Bases = slices.DeleteFunc(m.Bases, func(repo string) bool { return repo == "" || repo == m.Repo })
	for _, pattern := range []string{"*.gguf", "*/*.gguf"} {
		found, _ := fs.Glob(os.DirFS(snapshot), pattern)
		m.quantised = m.quantised || len(found) > 0
	}
}

// basesInCard returns base_model from the YAML at the top of a model card, which is one name or a list.
func basesInCard(card []byte) (bases []string) {
	rest, ok := bytes.CutPrefix(bytes.TrimLeft(card, "\ufeff \r\n"), []byte("---"))
	if !ok {
		return nil
	}
	front, _, _ := bytes.Cut(rest, []byte("\n---"))
	var fields struct {
		BaseModel yaml.Node `yaml:"base_model"` // a Node leaves aliases unexpanded
	}
	_ = yaml.Unmarshal(front, &fields)
	for _, n := range append(fields.BaseModel.Content, &fields.BaseModel) {
		if n.Kind == yaml.ScalarNode {
			bases = append(bases, n.Value)
		}
	}
	return bases
}

// basesFirst puts each model after the bases that it names. Many caches lack the cards that name
// them, so otherwise quantised models come last, and a name comes before those that add to it.
func basesFirst(models []Model) (ordered []Model) {
	nameLength := func(m Model) int { return len(m.Repo) - strings.IndexByte(m.Repo, '/') }
	slices.SortStableFunc(models, func(a, b Model) int {
		return cmp.Or(trueLast(a.quantised, b.quantised), nameLength(a)-nameLength(b))
	})
	waiting := map[string]Model{}
	for _, m := range models {
		waiting[m.Repo] = m
	}
	var place func(repo string)
	place = func(repo string) {
		m, ok := waiting[repo]
		if !ok {
			return
		}
		delete(waiting, repo)
		for _, base := range m.Bases {
			place(base)
		}
		ordered = append(ordered, m)
	}
	for _, m := range models {
		place(m.Repo)
	}
	return ordered
}
