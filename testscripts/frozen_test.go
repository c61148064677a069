package testscripts

import (
	"encoding/binary"
	"encoding/json"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/x448/float16"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/repo/backend"
	"mstore/internal/repo/pack"
	"mstore/internal/testkit/modeltest"
)

var freeze = flag.String("freeze", "", "write a store, a bundle and two exchanges into this new `folder`")

// TestFrozenStoreUsesEveryMethod fails when the codec gains a method, until a new frozen store has it.
func TestFrozenStoreUsesEveryMethod(t *testing.T) {
	unused := chunk.MethodsOf(1)
	paths, _ := filepath.Glob("frozen/*/store/packs/*")
	for _, path := range paths {
		name, _ := pack.ParseName(filepath.Base(path))
		info, err := os.Stat(path)
		if err != nil {
			t.Fatal(err)
		}
		table, err := pack.ReadTable(t.Context(), backend.NewFolder(filepath.Dir(filepath.Dir(path))), name, info.Size())
		if err != nil {
			t.Fatal(err)
		}
		for _, e := range table.Entries {
			unused = slices.DeleteFunc(unused, func(m codec.Method) bool { return e.Kind == pack.Chunk && m == e.Method })
		}
	}
	if len(unused) > 0 {
		t.Errorf("no frozen store has %v", unused)
	}
}

func TestFreeze(t *testing.T) {
	if *freeze == "" {
		t.Skip("it runs with -freeze, once for each format")
	}
	modeltest.OwnCache(t)
	work := t.TempDir()
	for step, name := range []string{"base", "tuned", "lora"} {
		if err := os.CopyFS(filepath.Join(work, name), everyMethod(step)); err != nil {
			t.Fatal(err)
		}
	}
	script := exec.Command("sh", "-ec", `
		mkdir "$1" && cd "$1" && mkdir sums
		export MSTORE_DIR=store
		mstore add $0/base team/Model:base
		mstore add $0/tuned team/Model:tuned -m 'a tune' --label loss=1.5
		mstore add $0/base/run.sh team/Model:removed
		mstore add $0/lora team/Model
		mstore tag team/Model team/Model:lora
		mstore rm team/Model:removed
		mstore optimize
		all="team/Model:base team/Model:tuned team/Model:lora"
		for ref in $all; do
			mstore manifest $ref --format sha256sums >sums/${ref#*:}
			mstore show -q $ref >sums/${ref#*:}.root
		done
		mstore save $all -o bundle --split 40kB
		mstore push far:$0/pushed $all -e "sh -c 'tee push.sent | eval \"\$1\"'"
		mstore --store $0/pulled pull far:store $all -e "sh -c 'eval \"\$1\" | tee pull.received'"
		rm -r store/index.db* store/reserve`, work, *freeze)
	if out, err := script.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

// everyMethod returns a base (step 0), a fine-tune of it (1) or a merged LoRA (2), with
// tensors that lead the codec to each of its methods.
func everyMethod(step int) fstest.MapFS {
	header, data := map[string]json.RawMessage{}, []byte(nil)
	tuned := float64(step % 2)
	add := func(name, dtype string, rows, cols int, value func(i int, base, noise float64) float64) {
		base, noise, start := rand.New(rand.NewPCG(uint64(len(header)), 0)), rand.New(rand.NewPCG(1, 1)), len(data)
		for i := range rows * cols {
			v := value(i, float64(math.Float32frombits(math.Float32bits(float32(0.02*base.NormFloat64()))&^0xFFFF)), noise.NormFloat64())
			switch bits := math.Float32bits(float32(v)); dtype {
			case "BF16":
				data = binary.LittleEndian.AppendUint16(data, uint16((bits+0x7FFF+bits>>16&1)>>16))
			case "F16":
				data = binary.LittleEndian.AppendUint16(data, float16.Fromfloat32(float32(v)).Bits())
			case "F32":
				data = binary.LittleEndian.AppendUint32(data, bits)
			case "I32":
				data = binary.LittleEndian.AppendUint32(data, uint32(int32(v)))
			default:
				data = append(data, byte(int(v)))
			}
		}
		header[name] = fmt.Appendf(nil, `{"dtype":%q,"shape":[%d,%d],"data_offsets":[%d,%d]}`, dtype, rows, cols, start, len(data))
	}
	moved := func(by float64) func(int, float64, float64) float64 {
		return func(_ int, base, noise float64) float64 { return base + tuned*by*noise }
	}
	add("raw", "U8", 1, 64, func(_ int, base, _ float64) float64 { return 1e6 * math.Sin(1e3*base) })
	add("repeat", "BF16", 1, 512, func(int, float64, float64) float64 { return 1 })
	add("entropy", "F8_E4M3", 8, 256, func(_ int, base, _ float64) float64 { return 60 + 200*base })
	add("xor", "I32", 2, 256, func(i int, base, _ float64) float64 { return math.Round(1e5*base) + tuned*float64(i%50/49) })
	add("same", []string{"BF16", "F32"}[step%2], 4, 256, moved(0))
	add("patch", "BF16", 4, 256, func(i int, base, _ float64) float64 { return base + tuned*float64(i/1020) })
	add("sparse", "BF16", 32, 256, moved(4e-6))
	add("grown", "BF16", 4+step%2, 256, moved(0))
	add("widened", "F32", 4, 256, func(_ int, base, _ float64) float64 { return base * (1 + tuned) })
	for _, dtype := range []string{"BF16", "F16", "F32"} {
		add("grid."+dtype, dtype, 4, 256, moved(2e-4))
	}
	add("lowrank", "BF16", 128, 128, func(i int, base, _ float64) float64 {
		return base + float64(step/2)*4e-3*math.Sin(float64(i/128*(i/128)))*math.Cos(float64(i%128*(i%128)))
	})
	text, _ := json.Marshal(header)
	return fstest.MapFS{
		"model.safetensors": {Data: slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text, data)},
		"run.sh":            {Data: []byte(strings.Repeat("echo text for zstd\n", 20) + "exit\n"), Mode: 0o755},
		"dossier/vide é":    {},
	}
}
