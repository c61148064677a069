package scan

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const (
	tinyWeights = "\x35\x00\x00\x00\x00\x00\x00\x00" + `{"w":{"dtype":"U8","shape":[4],"data_offsets":[0,4]}}abcd`
	modelConfig = `{"model_type": "llama"}`
	// An ONNX model with one initializer, whose 9 bytes are in w.data.
	onnxModel = "\x3a\x25\x2a\x23\x6a\x12\x0a\x08location\x12\x06w.data\x6a\x0b\x0a\x06length\x12\x019\x70\x01"
)

type files map[string]string

func (f files) write(t *testing.T) string {
	dir := t.TempDir()
	for name, data := range f {
		putInput(t, dir, name, []byte(data))
	}
	return dir
}

func notesOf(t *testing.T, path string, exclude ...string) string {
	t.Helper()
	l, err := List(t.Context(), path, ListOptions{Filter: Filter{Exclude: exclude}})
	if err != nil {
		t.Fatal(err)
	}
	return strings.Join(l.Notes, "\n")
}

func TestMissingPartsAreNamed(t *testing.T) {
	for want, folder := range map[string]files{
		`"a/w.data", which is not in`:               {"a/m.onnx": onnxModel},
		`"w.data" is cut short`:                     {"m.onnx": onnxModel, "w.data": "1234"},
		`"m.onnx" is cut short`:                     {"m.onnx": onnxModel[:20]},
		`"m-00002-of-00003.safetensors" is missing`: {"m-00001-of-00003.safetensors": tinyWeights, "m-00003-of-00003.safetensors": tinyWeights},
		`"m-1-of-12.zip" is missing`:                {"m-10-of-12.zip": "x"},
		`"d-00000-of-00002.parquet" is missing`:     {"d-00001-of-00002.parquet": "x"},
		"no .index.json":                            {"m-1-of-2.safetensors": tinyWeights, "m-2-of-2.safetensors": tinyWeights},
		`"step/.metadata" is missing`:               {"step/__0_0.distcp": ""},
		`"config.json" describes a model`:           {"config.json": modelConfig, "tokenizer.json": strings.Repeat("x", 1<<20)},
		`"adapter_config.json" describes`:           {"adapter_config.json": `{"peft_type":"LORA"}`, "training_args.bin": "x"},
		`"vae/config.json" describes`:               {"vae/config.json": modelConfig, "unet/m.safetensors": tinyWeights},
		`no "v.data-*"`:                             {"v.index": "table\x57\xfb\x80\x8b\x24\x75\x47\xdb"},
		`"v.index" is missing`:                      {"v.data-00000-of-00001": "x"},
		`"m.bin" is missing`:                        {"m.xml": `<net name="m"><layers><layer type="Const"/>`},
		`"openvino_model.xml" is missing`:           {"openvino_model.bin": "x"},
		"dvc pull":                                  {"m.pt.dvc": "outs:"},
		"unfinished download":                       {"m.safetensors.incomplete": "x"},
		`not finished downloading "m.zip"`:          {"m.zip.aria2": "x", "m.zip": "x"},
		`"items" is taken as plain bytes`:           {"items/manifest.ocdbt": "x", "items/ocdbt.process_0/manifest.ocdbt": "x"},
	} {
		if got := notesOf(t, folder.write(t)); !strings.Contains(got, want) {
			t.Errorf("the notes lack %s:\n%s", want, got)
		}
	}
	lone := filepath.Join(files{"m.onnx": onnxModel, "w.data": "123456789"}.write(t), "m.onnx")
	if got := notesOf(t, lone); !strings.Contains(got, `"w.data", which is not taken`) {
		t.Errorf("a model without its folder: %s", got)
	}
}

func TestWholeFoldersGetNoNotes(t *testing.T) {
	index := `{"weight_map":{"a":"m-1-of-2.safetensors","b":"m-2-of-2.safetensors"}}`
	for name, folder := range map[string]files{
		"shards":          {"config.json": modelConfig, "m.safetensors.index.json": index, "m-1-of-2.safetensors": tinyWeights, "m-2-of-2.safetensors": tinyWeights},
		"a data set":      {"d-00000-of-00002.parquet": "x", "d-00001-of-00002.parquet": "x", "label.xml": "<annotation/>", "faiss.index": "some vectors"},
		"another config":  {"config.json": `{"port": 80}`},
		"nested":          {"config.json": modelConfig, "fp16/m.safetensors": tinyWeights, "fp16/copy/config.json": modelConfig},
		"TensorFlow":      {"v.index": "\x57\xfb\x80\x8b\x24\x75\x47\xdb", "v.data-00000-of-00001": "x"},
		"DVC":             {"data.dvc": "outs:", "data/a": "x"},
		"left out by ask": {"config.json": modelConfig, "unwanted.safetensors": tinyWeights},
	} {
		if got := notesOf(t, folder.write(t), "unwanted*"); got != "" {
			t.Errorf("%s: %s", name, got)
		}
	}
}

func TestWhatIsNotKeptIsNamed(t *testing.T) {
	dir := files{"outside": "x", "m/a": "x", "blobs/0f": "x", "snapshots/rev/b": "x"}.write(t)
	for link, target := range map[string]string{"m/far": "../outside", "m/near": "a", "snapshots/rev/a": "../../blobs/0f", "latest": "m"} {
		if err := os.Symlink(target, filepath.Join(dir, link)); err != nil {
			t.Skip(err)
		}
	}
	if err := os.Mkdir(filepath.Join(dir, "m", "logs"), 0o777); err != nil {
		t.Fatal(err)
	}
	got := notesOf(t, filepath.Join(dir, "latest"))
	if !strings.Contains(got, `"far" is a link`) || !strings.Contains(got, `left out "logs"`) || strings.Count(got, "\n") != 1 {
		t.Errorf("got %s", got)
	}
	if got := notesOf(t, filepath.Join(dir, "m"), "far", "logs") + notesOf(t, filepath.Join(dir, "snapshots", "rev")); got != "" {
		t.Errorf("got %s", got)
	}
}

func TestCollidingNamesAreNoted(t *testing.T) {
	for want, names := range map[string][]string{
		`"README" and "readme" differ only in case`:          {"README", "readme"},
		`"A" and "a" differ only in case`:                    {"A/x", "a/x"},
		`"e\u0301" and "\u00e9" differ only in Unicode form`: {"e\u0301", "\u00e9"},
	} {
		l, err := ListInputs(t.Context(), "folder", inputsNamed(t, names), ListOptions{})
		if err != nil || len(l.Notes) != 1 || !strings.Contains(l.Notes[0], want) {
			t.Errorf("got %q and %v, want %s", l.Notes, err, want)
		}
	}
}

// inputsNamed gives one file many names, which the disk need not be able to keep apart.
func inputsNamed(t *testing.T, names []string) (inputs []Input) {
	path := putInput(t, t.TempDir(), "file", []byte("x"))
	info, err := os.Stat(path)
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range names {
		inputs = append(inputs, onDisk(name, path, info).Input)
	}
	return inputs
}

func TestNotesAreBounded(t *testing.T) {
	var names []string
	for i := range 100 {
		names = append(names, fmt.Sprint(i, ".part"))
	}
	l, err := ListInputs(t.Context(), "folder", inputsNamed(t, names), ListOptions{})
	if err != nil || len(l.Notes) != maxNotesOfAKind+1 || !strings.HasPrefix(l.Notes[maxNotesOfAKind], "and 92 more") {
		t.Errorf("got %q and %v", l.Notes, err)
	}
}
