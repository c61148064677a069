//go:build interop

package interop

import (
	"encoding/json"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

func TestDiffValuesAgreesWithNumPy(t *testing.T) {
	dir := t.TempDir()
	python := os.Getenv("MSTORE_INTEROP_PYTHON")
	if python == "" {
		t.Fatal("set MSTORE_INTEROP_PYTHON to a Python that has the packages in requirements.txt")
	}
	script := exec.CommandContext(t.Context(), python, "write_values.py", dir)
	script.Stderr = t.Output()
	figures, err := script.Output()
	if err != nil {
		t.Fatal(err)
	}
	var formats map[string]map[string]map[string]float64 // by extension, tensor and figure
	if err := json.Unmarshal(figures, &formats); err != nil || len(formats) != 2 {
		t.Fatalf("%d formats: %v", len(formats), err)
	}
	for extension, want := range formats {
		var got struct {
			Values struct {
				Tensors []struct {
					Name  string
					Stats map[string]float64
				}
			}
		}
		out := runMstore(t, "diff", filepath.Join(dir, "a."+extension), filepath.Join(dir, "b."+extension), "--values", "--json")
		if err := json.Unmarshal(out, &got); err != nil || len(got.Values.Tensors) != len(want) {
			t.Fatalf("%s: %d tensors, want %d: %v", extension, len(got.Values.Tensors), len(want), err)
		}
		for _, tensor := range got.Values.Tensors {
			for figure, value := range want[tensor.Name] {
				if have, ok := tensor.Stats[figure]; !ok || math.Abs(have-value) > 1e-11*value {
					t.Errorf("%s: %s is %v, want %v", tensor.Name, figure, have, value)
				}
			}
		}
	}
}
