package testscripts

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"mstore/internal/testkit/modeltest"
	"mstore/internal/testkit/scripttest"
)

// TestGuides runs each guide beside a base model and two fine-tunes. Those with Python run in package interop.
func TestGuides(t *testing.T) {
	paths, _ := filepath.Glob("../docs/guides/*.md")
	if len(paths) == 0 {
		t.Fatal("there are no guides")
	}
	base := modeltest.New(1, 2, 600).Renamed("model.")
	base[0].Name = "model.embed_tokens.weight"
	models := map[string]modeltest.Model{"base": base, "tunes/support": base.Tune(1, 2e-4), "tunes/legal": base.Tune(2, 2e-4)}
	for _, path := range paths {
		script, python := scripttest.Guide(t, path)
		if python != "" {
			continue
		}
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			for _, program := range []string{"bash", "openssl", "sha256sum", "tar"} {
				if _, err := exec.LookPath(program); err != nil && strings.Contains("bash "+script, program+" ") {
					t.Skip(err)
				}
			}
			dir := t.TempDir()
			for name, model := range models {
				if err := model.Save(filepath.Join(dir, name), "BF16"); err != nil {
					t.Fatal(err)
				}
			}
			scripttest.RunGuide(t, script, dir)
		})
	}
}
