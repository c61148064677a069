//go:build interop

package interop

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"mstore/internal/testkit/scripttest"
)

const makeBase = `python -c '
import torch, transformers
config = transformers.LlamaConfig(vocab_size=512, hidden_size=64, intermediate_size=128, num_hidden_layers=2, num_attention_heads=4, tie_word_embeddings=True)
transformers.LlamaForCausalLM(config).to(torch.bfloat16).save_pretrained("base")'
`

func TestTrainerGuide(t *testing.T) {
	script, python := scripttest.Guide(t, "../docs/guides/trainer.md")
	runPythonGuide(t, script, python)
}

func TestInferenceGuide(t *testing.T) {
	script, python := scripttest.Guide(t, "../docs/guides/inference.md")
	engines, err := os.ReadFile("engines.py")
	if err != nil {
		t.Fatal(err)
	}
	runPythonGuide(t, makeBase+script, python+"# engines.py\n"+string(engines))
}

// runPythonGuide runs a script beside a guide's Python blocks, each of which starts with the name of its file.
func runPythonGuide(t *testing.T, script, python string) {
	dir, firstLine := t.TempDir(), regexp.MustCompile(`(?m)^# (\w+\.py)$`)
	names, sources := firstLine.FindAllStringSubmatch(python, -1), firstLine.Split(python, -1)[1:]
	for i, name := range names {
		if err := os.WriteFile(filepath.Join(dir, name[1]), []byte(sources[i]), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	binary, err := exec.LookPath("mstore")
	if err != nil {
		t.Fatal(err)
	}
	packages, err := filepath.Abs("../python")
	if err != nil {
		t.Fatal(err)
	}
	path := filepath.Dir(os.Getenv("MSTORE_INTEROP_PYTHON")) + string(filepath.ListSeparator) + os.Getenv("PATH")
	scripttest.RunGuide(t, script, dir, "PATH="+path, "PYTHONPATH="+packages, "MSTORE_BINARY="+binary,
		"OMP_NUM_THREADS=1", "HF_HUB_OFFLINE=1", "HF_HUB_DISABLE_TELEMETRY=1")
}
