//go:build interop

package interop

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"mstore/internal/testkit/containertest"
	"mstore/internal/testkit/scripttest"
)

// The scripts run sha256sum, tar, model_signing and root.py on what mstore writes, and the other way round.
func TestAttestation(t *testing.T) {
	python := os.Getenv("MSTORE_INTEROP_PYTHON")
	program, err := filepath.Abs("root.py")
	if python == "" || err != nil {
		t.Fatal("set MSTORE_INTEROP_PYTHON to a Python that has the packages in requirements-signing.txt")
	}
	scripttest.Run(t, "attest/*.txtar", testscript.Params{
		Setup: func(env *testscript.Env) error {
			env.Setenv("PYTHON", python)
			env.Setenv("ROOT_PY", program)
			env.Setenv("OTEL_SDK_DISABLED", "true")
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"awkward": awkwardModel, "scheme2": scheme2Model},
	})
}

// awkward DIR saves a model that meets every rule of the tree: long lists of every
// kind, empty and tied tensors, odd cuts, shards, and plain files of several chunks.
func awkwardModel(ts *testscript.TestScript, _ bool, args []string) {
	rng := rand.NewChaCha8([32]byte{})
	noise := func(n int) []byte {
		data := make([]byte, n)
		_, _ = rng.Read(data)
		return data
	}
	save := func(name string, data []byte) {
		path := filepath.Join(ts.MkAbs(args[0]), name)
		ts.Check(os.MkdirAll(filepath.Dir(path), 0o777))
		ts.Check(os.WriteFile(path, data, 0o666))
	}
	var entries []string
	var data []byte
	add := func(name, dtype, shape string, content []byte) {
		entries = append(entries, fmt.Sprintf(`%q:{"dtype":%q,"shape":%s,"data_offsets":[%d,%d]}`, name, dtype, shape, len(data), len(data)+len(content)))
		data = append(data, content...)
	}
	flush := func(name string) {
		header := "{" + strings.Join(entries, ",") + "}"
		save(name, slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), []byte(header), data))
		entries, data = nil, nil
	}

	for i := range 30_000 {
		add(fmt.Sprintf("layers.%d.expert%d", i%300, i), "U8", "[2]", noise(2))
	}
	for i := range 300 {
		add(fmt.Sprint("wide.w", i), "F32", "[]", []byte("tied"))
		save(fmt.Sprint("many/", i), noise(i))
	}
	flush("model-00001-of-00002.safetensors")
	add("long", "TINY", "[1000,524288]", noise(1000*16))
	add("uneven", "ODD", "[3]", noise(1<<20+1))
	add("empty.b", "F16", "[0,7]", nil)
	add("empty.a", "F16", "[0]", nil)
	add("é.1x.weight", "F4", "[600000]", noise(300_000))
	add("7", "F64", "[600000]", noise(4_800_000))
	flush("model-00002-of-00002.safetensors")
	add("w", "U8", "[1]", noise(1))
	flush("unet/part.safetensors")
	save("unet/net.safetensors.index.fp16.json", []byte(`{"weight_map":{"w":"part.safetensors"}}`))
	save("tokenizer.json", slices.Concat(noise(1<<20), bytes.Repeat([]byte{' '}, 600_000)))
}

// scheme2 DIR saves arrays, and safetensors with a trailer whose set asks for the same name as theirs.
func scheme2Model(ts *testscript.TestScript, _ bool, args []string) {
	dir := ts.MkAbs(args[0])
	ts.Check(os.MkdirAll(filepath.Join(dir, "state"), 0o777))
	for name, data := range map[string]string{
		"layers.0.w.npy":     containertest.NPY("abcdefgh"),
		"state/fortran.npy":  containertest.NPYWith("{'descr': '>i2', 'fortran_order': True, 'shape': (1, 2), }", "abcd"),
		"state/objects.npy":  containertest.NPYWith("{'descr': '|O', 'fortran_order': False, 'shape': (), }", "a pickle"),
		"arrays.safetensors": containertest.Safetensors("w", "abcd") + "trailer",
	} {
		ts.Check(os.WriteFile(filepath.Join(dir, name), []byte(data), 0o666))
	}
}
