//go:build interop

package interop

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"mstore/internal/scan/container"
	"mstore/merkle"
	"mstore/safetensors"
)

// tensorFacts is what write_containers.py says of one tensor.
type tensorFacts struct {
	DType  string
	Shape  []uint64
	SHA256 string
}

func factsOf(dtype string, shape []uint64, data []byte) tensorFacts {
	return tensorFacts{dtype, shape, fmt.Sprintf("%x", sha256.Sum256(data))}
}

func runContainerScript(t *testing.T, script, command, dir string) []byte {
	t.Helper()
	python := os.Getenv("MSTORE_INTEROP_PYTHON")
	if python == "" {
		t.Fatal("set MSTORE_INTEROP_PYTHON to a Python that has the packages in requirements.txt")
	}
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), python, "-B", script, command, dir)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %s: %v\n%s", script, command, err, &stderr)
	}
	return out
}

func TestContainersFromRealWriters(t *testing.T) {
	checkWrittenContainers(t, "write_containers.py", checkHalvesAreDamage)
}

func TestScheme2ContainersFromRealWriters(t *testing.T) {
	checkWrittenContainers(t, "write_scheme2.py", checkHalvesAreNoDamage)
}

func checkWrittenContainers(t *testing.T, script string, checkHalves func(*testing.T, map[string][]byte)) {
	root := t.TempDir()
	runContainerScript(t, script, "write", root)
	text, err := os.ReadFile(filepath.Join(root, "expected.json"))
	if err != nil {
		t.Fatal(err)
	}
	var cases map[string]map[string]map[string]tensorFacts // by case, set and tensor
	if err := json.Unmarshal(text, &cases); err != nil || len(cases) == 0 {
		t.Fatalf("%d cases: %v", len(cases), err)
	}
	for name, want := range cases {
		t.Run(name, func(t *testing.T) {
			files := readContainerFolder(t, filepath.Join(root, name))
			got, damage := inspectContainers(t, files)
			if len(damage) > 0 {
				t.Errorf("damage: %v", damage)
			}
			if g, w := slices.Sorted(maps.Keys(got)), slices.Sorted(maps.Keys(want)); !slices.Equal(g, w) {
				t.Errorf("sets %q, want %q", g, w)
			}
			for set := range want {
				if !reflect.DeepEqual(got[set], want[set]) {
					t.Errorf("set %q:\n got %v\nwant %v", set, got[set], want[set])
				}
			}
			checkHalves(t, files)
		})
	}
}

// checkHalvesAreDamage cuts each container in turn, off the middle, where two
// equal archives would meet.
func checkHalvesAreDamage(t *testing.T, files map[string][]byte) {
	for path, content := range files {
		if filepath.Base(path) == ".metadata" {
			continue
		}
		cut := maps.Clone(files)
		cut[path] = content[:len(content)/2-1]
		if _, damage := inspectContainers(t, cut); len(damage) != 1 || damage[0].Path != path {
			t.Errorf("with half of %q: damage %v", path, damage)
		}
	}
}

// checkHalvesAreNoDamage shows that scheme 2 refuses nothing that scheme 1 accepts.
func checkHalvesAreNoDamage(t *testing.T, files map[string][]byte) {
	for path, content := range files {
		cut := maps.Clone(files)
		cut[path] = content[:len(content)/2]
		if _, damage := inspectContainers(t, cut); len(damage) > 0 {
			t.Errorf("with half of %q: damage %v", path, damage)
		}
	}
}

func readContainerFolder(t *testing.T, dir string) map[string][]byte {
	files, folder := make(map[string][]byte), os.DirFS(dir)
	err := fs.WalkDir(folder, ".", func(path string, d fs.DirEntry, err error) error {
		if err == nil && !d.IsDir() {
			files[path], err = fs.ReadFile(folder, path)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

type containerBytes struct{ *bytes.Reader }

func (containerBytes) Close() error { return nil }

func inspectContainers(t *testing.T, files map[string][]byte) (map[string]map[string]tensorFacts, []container.Damage) {
	var inputs []container.Input
	for path, content := range files {
		open := func() (container.ReaderAtCloser, error) { return containerBytes{bytes.NewReader(content)}, nil }
		inputs = append(inputs, container.Input{Path: path, Size: int64(len(content)), Open: open})
	}
	report, err := container.Inspect(t.Context(), inputs, merkle.NewestScheme, nil)
	if err != nil {
		t.Fatal(err)
	}
	sets := make(map[string]map[string]tensorFacts)
	for i, file := range report.Files {
		for _, tensor := range file.Tensors {
			if sets[file.Set] == nil {
				sets[file.Set] = make(map[string]tensorFacts)
			}
			for _, name := range tensor.Names {
				sets[file.Set][name] = factsOf(tensor.DType, tensor.Shape, files[inputs[i].Path][tensor.Offset:][:tensor.Size])
			}
		}
	}
	return sets, report.Damage
}

type safetensorsCase struct {
	verdict string // empty for a mutant, where only agreement is known
	header  string
	data    int
}

func (c safetensorsCase) file() []byte {
	b := append(binary.LittleEndian.AppendUint64(nil, uint64(len(c.header))), c.header...)
	for i := range c.data {
		b = append(b, byte(i))
	}
	return b
}

func safetensorsTable(t *testing.T) []safetensorsCase {
	table, err := os.ReadFile("../safetensors/testdata/headers.txt")
	if err != nil {
		t.Fatal(err)
	}
	var cases []safetensorsCase
	for line := range strings.Lines(string(table)) {
		if strings.HasPrefix(line, "#") {
			continue
		}
		fields := strings.SplitN(strings.TrimSpace(line), " | ", 4)
		data, dataErr := strconv.Atoi(fields[2])
		header, headerErr := strconv.Unquote(fields[3])
		if err := errors.Join(dataErr, headerErr); err != nil {
			t.Fatalf("%s: %v", line, err)
		}
		cases = append(cases, safetensorsCase{fields[0], header, data})
	}
	return cases
}

// safetensorsMutants splices JSON tokens into the table's headers.
func safetensorsMutants(t *testing.T, table []safetensorsCase, count int) []safetensorsCase {
	const seed = 1
	t.Logf("seed %d", seed)
	random := rand.New(rand.NewPCG(seed, seed))
	tokens := []string{"", " ", "0", "1", "4", "-", ".0", "e1", ",", ":", `"`, `\`, `\u0041`, "[", "]", "{", "}", "null", `"x":0,`, "1,", "\x7f", "\xc3"}
	mutants := make([]safetensorsCase, count)
	for i := range mutants {
		c := table[random.IntN(len(table))]
		from := random.IntN(len(c.header) + 1)
		to := min(from+random.IntN(3), len(c.header))
		mutants[i] = safetensorsCase{header: c.header[:from] + tokens[random.IntN(len(tokens))] + c.header[to:], data: c.data}
	}
	return mutants
}

func TestSafetensorsAgreesWithReference(t *testing.T) {
	dir, table := t.TempDir(), safetensorsTable(t)
	cases := append(table, safetensorsMutants(t, table, 20_000)...)
	for i, c := range cases {
		if err := os.WriteFile(filepath.Join(dir, strconv.Itoa(i)), c.file(), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	var reference map[int]map[string]tensorFacts // nil where it refuses
	if err := json.Unmarshal(runContainerScript(t, "write_containers.py", "judge", dir), &reference); err != nil || len(reference) != len(cases) {
		t.Fatalf("%d verdicts for %d files: %v", len(reference), len(cases), err)
	}
	known := make(map[string]bool) // the table has an accepted row with every dtype
	for i := range table {
		for _, facts := range reference[i] {
			known[facts.DType] = true
		}
	}
	for i, c := range cases {
		if c.verdict != "" && (reference[i] != nil) != (c.verdict == "accept") {
			t.Errorf("%q: the table says %s, but the reference reader gives %v", c.header, c.verdict, reference[i])
		}
		var got map[string]tensorFacts
		content, future := c.file(), false
		h, err := safetensors.ReadHeader(bytes.NewReader(content), int64(len(content)))
		if err == nil {
			got = make(map[string]tensorFacts)
			for _, tensor := range h.Tensors {
				got[tensor.Name] = factsOf(tensor.DType, tensor.Shape, content[tensor.Offset:][:tensor.Size])
				future = future || !known[tensor.DType]
			}
			// The unknown dtype may be in an entry that a later one replaced.
			future = future || reference[i] == nil && strings.Count(c.header, `"dtype"`) > len(got)
		}
		if !future && !reflect.DeepEqual(got, reference[i]) {
			t.Errorf("%q: got %v, %v; the reference reader gives %v", c.header, got, err, reference[i])
		}
	}
}
