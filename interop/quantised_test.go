//go:build interop

package interop

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestCopiesThatGGMLQuantisedCostLittle(t *testing.T) {
	// Each limit is in percent: without an importance matrix, and with one.
	limits := map[string][2]float64{
		"Q4_0": {1, 8}, "Q4_1": {1, 13}, "Q5_0": {1, 7}, "Q5_1": {1, 10}, "Q8_0": {1, 1},
		"Q2_K": {13, 17}, "Q3_K": {6, 9}, "Q4_K": {6, 7}, "Q5_K": {4, 4}, "Q6_K": {3, 4},
		"IQ4_NL": {7, 8}, "IQ4_XS": {4, 4}, "MXFP4": {1, 1},
	}
	checkQuantisedCopies(t, "write_blocks.py", 2*len(limits), func(kind string) float64 {
		if name, found := strings.CutSuffix(kind, "-importance"); found {
			return limits[name][1]
		}
		return limits[kind][0]
	})
}

func TestCopiesThatPyTorchQuantisedCostLittle(t *testing.T) {
	checkQuantisedCopies(t, "write_scaled.py", 15, func(kind string) float64 {
		if kind == "gptq-layout" || kind == "awq-layout" { // their scales and zero points are stored twice
			return 25
		}
		return 2
	})
}

func TestCopiesThatONNXRuntimeQuantisedCostLittle(t *testing.T) {
	checkQuantisedCopies(t, "write_onnx_int8.py", 6, func(kind string) float64 {
		if strings.Contains(kind, "channel") { // their scales are stored twice, and these columns are short
			return 2.5
		}
		return 1
	})
}

// checkQuantisedCopies runs a script that writes a folder named source, and one for each of count kinds
// of copy. Each copy must come back, and take at most its limit's percentage of its size.
func checkQuantisedCopies(t *testing.T, script string, count int, limit func(kind string) float64) {
	dir := t.TempDir()
	runContainerScript(t, script, "write", dir)
	files, err := filepath.Glob(filepath.Join(dir, "*", "model.*"))
	if err != nil || len(files) != count+1 {
		t.Fatalf("%d models, want %d: %v", len(files), count+1, err)
	}
	for _, file := range files {
		kind := filepath.Base(filepath.Dir(file))
		if kind == "source" {
			continue
		}
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			want, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			store := t.TempDir() // in a shared one, a copy could rest on another
			runMstore(t, "--store", store, "add", "-q", filepath.Join(dir, "source"), "source")
			out := runMstore(t, "--store", store, "add", filepath.Dir(file), "copy", "--json")
			var added struct {
				StoredBytes int `json:"stored_bytes"`
			}
			if err := json.Unmarshal(out, &added); err != nil || added.StoredBytes == 0 {
				t.Fatalf("add printed %s: %v", out, err)
			}
			percent := 100 * float64(added.StoredBytes) / float64(len(want))
			t.Logf("%.2f%% of %d bytes", percent, len(want))
			if percent > limit(kind) {
				t.Errorf("want at most %g%%", limit(kind))
			}
			if !bytes.Equal(runMstore(t, "--store", store, "cat", "copy", filepath.Base(file)), want) {
				t.Error("the copy comes back changed")
			}
		})
	}
}
