//go:build interop

package interop

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"mstore/internal/testkit/scripttest"
)

func TestTrainerGuide(t *testing.T) {
	script, callback := scripttest.Guide(t, "../docs/guides/trainer.md")
	dir := t.TempDir()
	train, err := os.ReadFile("train.py")
	err = errors.Join(err, os.WriteFile(filepath.Join(dir, "train.py"), train, 0o666), os.WriteFile(filepath.Join(dir, "to_mstore.py"), []byte(callback), 0o666))
	if err != nil {
		t.Fatal(err)
	}
	scripttest.RunGuide(t, `python() { "$PYTHON" "$@"; }`+"\n"+script, dir,
		"PYTHON="+os.Getenv("MSTORE_INTEROP_PYTHON"), "HF_HUB_OFFLINE=1", "HF_HUB_DISABLE_TELEMETRY=1")
}
