package container

import (
	"archive/zip"
	"context"
	"errors"
	"io"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"mstore/merkle"
)

const lfsPointer = "version https://git-lfs.github.com/spec/v1\noid sha256:0123\nsize 12345\n"

func TestRecognisedByContent(t *testing.T) {
	torch := torchOf(t, zip.Store, "w")
	for format, content := range map[string]string{
		formatSafetensors: safe("w"),
		formatGGUF:        ggufOf("w"),
		formatTorch:       torch,
		formatLegacy:      legacyOf("w"),
		formatDistributed: torch + torch,
	} {
		for _, name := range []string{"x", "x.txt", "x.safetensors", "x.gguf", "x.pt"} {
			report := folder{name: content}.inspect(t, nil)
			f := report.Files[0]
			if f.Format != format || f.Set != "x" || f.Note != "" || report.Damage != nil {
				t.Fatalf("%s as %q: %+v", format, name, report)
			}
			if first := f.Tensors[0]; !strings.HasSuffix(first.Names[0], "w") || content[first.Offset:][:4] != "data" {
				t.Errorf("%s as %q: %+v", format, name, first)
			}
		}
	}
}

func TestHeaderLengthThatSpellsZip(t *testing.T) {
	const header = `{"w":["U8",[1],[0,1]]}`
	content := withHeader(header+strings.Repeat(" ", 0x04034b50-len(header)), "x")
	if f := (folder{"x": content}).inspect(t, nil).Files[0]; content[:4] != "PK\x03\x04" || f.Format != formatSafetensors {
		t.Errorf("%q: %+v", content[:4], f)
	}
}

func TestSets(t *testing.T) {
	a, b, torch := safe("a"), safe("b"), torchOf(t, zip.Store, "a")
	type file struct{ path, content, set string }
	for name, files := range map[string][]file{
		"pattern": {
			{"model-00001-of-00002.safetensors", a, "model"},
			{"model-00002-of-00002.safetensors", b, "model"},
			{"q/llama-3.1-00001-of-00002.gguf", ggufOf("a"), "q/llama-3.1"},
			{"q/llama-3.1-00002-of-00002.gguf", ggufOf("b"), "q/llama-3.1"},
		},
		"one shard alone": {{"model-00002-of-00009.safetensors", a, "model"}},
		"index": {
			{"m/model.safetensors.index.json", "\ufeff" + indexOf("one", "./sub/two") + "\r\n", ""},
			{"m/one", a, "m/model"},
			{"m/sub/two", b, "m/model"},
		},
		"variants": {
			{"model.safetensors", a, "model"},
			{"model.safetensors.index.fp16.json", indexOf("model.fp16-00001-of-00002.safetensors", "model.fp16-00002-of-00002.safetensors"), ""},
			{"model.fp16-00001-of-00002.safetensors", a, "model.fp16"},
			{"model.fp16-00002-of-00002.safetensors", b, "model.fp16"},
			{"model-00001-of-00002.bf16.safetensors", a, "model.bf16"},
			{"model-00002-of-00002.bf16.safetensors", b, "model.bf16"},
		},
		"diffusers": {
			{"model_index.json", "{}", ""},
			{"unet/diffusion_pytorch_model.safetensors", a, "unet/diffusion_pytorch_model"},
			{"vae/diffusion_pytorch_model.safetensors", a, "vae/diffusion_pytorch_model"},
		},
		"copies side by side": {
			{"model.safetensors", a, "model"},
			{"model.bin", torch, "model.bin~2"},
			{"model.bin.pt", torch, "model.bin"},
			{"model-00001-of-00002.safetensors", a, "model-*-of-00002.safetensors"},
			{"model-00002-of-00002.safetensors", b, "model-*-of-00002.safetensors"},
		},
		"shards that repeat a name": {
			{"model-00001-of-00002.safetensors", a, "model-00001-of-00002"},
			{"model-00002-of-00002.safetensors", safe("b", "a"), "model-00002-of-00002"},
		},
		"distributed": {
			{"__0_0.distcp", torch, "checkpoint"},
			{"__1_0.distcp", torch + torch, "checkpoint"},
			{"__2_0.distcp", "", ""},
			{"step/.metadata", metadataOf("rank", 0, len(torch)), ""},
			{"step/rank", torch, "step"},
		},
		"no tensors": {{"model.safetensors", safe(), ""}, {"model.pt", torch, "model"}},
	} {
		f, want := make(folder), make(map[string]string)
		for _, file := range files {
			f[file.path], want[file.path] = file.content, file.set
		}
		inputs := f.inputs()
		for range 2 {
			report, err := Inspect(t.Context(), inputs, merkle.NewestScheme, nil)
			if err != nil || report.Damage != nil {
				t.Fatalf("%s: %v, %v", name, report.Damage, err)
			}
			for i, in := range inputs {
				if got := report.Files[i].Set; got != want[in.Path] {
					t.Errorf("%s: %q is in set %q, want %q", name, in.Path, got, want[in.Path])
				}
			}
			slices.Reverse(inputs)
		}
	}
}

func TestDamage(t *testing.T) {
	torch, mebibyte := torchOf(t, zip.Store, "w"), zeros(1<<20)
	for _, c := range []struct {
		path, content, want string
		beside              folder
	}{
		{"model.safetensors", lfsPointer, "git lfs pull", nil},
		{"pytorch_model.bin", lfsPointer, "Git LFS pointer", nil},
		{"model.safetensors.index.json", lfsPointer, "Git LFS pointer", nil},
		{"model.safetensors.index.json", half(indexOf("a")), "not JSON", nil},
		{"part", lfsPointer, "Git LFS pointer", folder{"m.bin.index.json": indexOf("part")}},
		{"x.safetensors", "", "empty", nil},
		{"x.SAFETENSORS", "\n<!DOCTYPE html><p>Sign in", "web page", nil},
		{"x.safetensors", "Entry not found", "not a safetensors file", nil},
		{"x.safetensors", safe("w")[:20], "truncated", nil},
		{"x.safetensors", safe("w") + "x", "follow the last tensor", nil},
		{"x.safetensors", withHeader("{oops", ""), "not JSON", nil},
		{"x.gguf", "GGUF", "not a GGUF file", nil},
		{"x.gguf", zeros(100), "only zeros", nil},
		{"x.pt", mebibyte, "only zeros", nil},
		{"pytorch_model-00001-of-00002.bin", zeros(5000), "only zeros", nil},
		{"x.pt", half(zipOf(t, zip.Deflate, "a/version", "3")), "truncated", nil},
		{"x", half(safe("w")), "truncated", nil},
		{"x", half(ggufOf("w")), "truncated", nil},
		{"x", half(torch), "truncated", nil},
		{"x", half(torch) + zeros(len(torch)/2), "truncated", nil},
		{"x", torch[:60] + zeros(140) + torch[200:], "not there", nil},
		{"x", half(legacyOf("w")), "truncated", nil},
		{"model.safetensors", filled(mebibyte, "a", "b"), "every tensor holds only zeros", nil},
		{"model-00002-of-00002.safetensors", filled(zeros(4096), "head"), "every tensor holds only zeros", nil},
		{"__0_0.distcp", torch, "truncated", folder{".metadata": metadataOf("__0_0.distcp", len(torch), 10)}},
		{"__0_0.distcp", "", "empty", folder{"__0.metadata": metadataOf("__0_0.distcp", 0, 10)}},
		{".metadata", metadataOf("__1_0.distcp", 0, 10), `"__1_0.distcp", which is missing`, folder{"__0_0.distcp": torch}},
		{"model.safetensors.index.json", indexOf("a", "b"), `"b", which is missing`, folder{"a": safe("w"), "model.safetensors": safe("w")}},
		{"model.safetensors.index.json", indexOf("../a", "/b"), "2 shards", folder{"a": "", "optimizer.pt": torch}},
	} {
		f := folder{c.path: c.content}
		for name, content := range c.beside {
			f[name] = content
		}
		report := f.inspect(t, nil)
		if len(report.Damage) != 1 {
			t.Errorf("%q, want %q: damage %v", c.path, c.want, report.Damage)
			continue
		}
		d := report.Damage[0]
		file := report.Scheme1[slices.IndexFunc(f.inputs(), func(in Input) bool { return in.Path == c.path })]
		if d.Path != c.path || !strings.Contains(d.Error()+d.Advice, c.want) || d.Advice == "" || file.Tensors != nil || file.Set != "" {
			t.Errorf("%q, want %q: got %#v, %+v", c.path, c.want, d, file)
		}
	}
}

func TestPlainBytes(t *testing.T) {
	otherZip := zipOf(t, zip.Deflate, "notes.txt", "hello")
	for _, c := range []struct{ path, content, note string }{
		{".gitkeep", "", ""},
		{"data.bin", zeros(5000), ""},
		{"index.html", "<html>", ""},
		{"README", "GGUF is a format", ""},
		{"x.zip", otherZip, ""},
		{"x.zip", half(otherZip), ""},
		{"data.bin", le64(500) + "{ not a header", ""},
		{"rng_state_3.pth", "anything", ""},
		{"training_args.bin", zipOf(t, zip.Store, "a/data.pkl", "N.", "a/version", "3"), ""},
		{"._model.safetensors", "\x00\x05\x16\x07", ""},
		{".metadata", "another program's", ""},
		{"search.index.json", "[]", ""},
		{"model.safetensors.index.json", indexOf("absent"), ""},
		{"figure.png", lfsPointer, "Git LFS"},
		{"model.onnx", "\x08\x07", "not in a format"},
		{"model.pt", otherZip, "not in a format"},
		{"model.pt", torchOf(t, zip.Deflate, "w"), "compression"},
		{"model.pt", torchOf(t, zip.Store, strings.Repeat("w", 100_000)), "over 4096 bytes"},
		{"model.gguf", "GGUF\x04\x00\x00\x00", "version 4"},
		{"model.gguf", ggufOf("\xff"), "not UTF-8"},
		{"\xff.safetensors", safe("w"), "not UTF-8"},
		{"x.safetensors", safe(strings.Repeat("w", maxName+1)), "over 4096 bytes"},
		{"x.safetensors", withHeader(`{"w":["`+strings.Repeat("X", maxDType+1)+`",[],[0,1]]}`, "x"), "dtype"},
		{"x.safetensors", withHeader(`{"w":["U8",[`+strings.Repeat("1,", maxRank)+`1],[0,1]]}`, "x"), "dimensions"},
	} {
		report := folder{c.path: c.content}.inspect(t, nil)
		f := report.Files[0]
		if report.Damage != nil || !reflect.DeepEqual(f, File{Note: f.Note}) || !strings.Contains(f.Note, c.note) || (f.Note == "") != (c.note == "") {
			t.Errorf("%q, want note %q: %+v", c.path, c.note, report)
		}
	}
}

func TestLegitimateZeros(t *testing.T) {
	mebibyte := zeros(1 << 20)
	oneValue := []byte(filled(mebibyte, "a", "b"))
	oneValue[len(oneValue)-12345] = 1
	f := folder{
		"lora.safetensors":      filled(mebibyte, "q.lora_B.weight", "v.lora_B.weight"),
		"moments.safetensors":   filled(mebibyte, "w.exp_avg", "w.exp_avg_sq"),
		"optimizer.safetensors": filled(mebibyte, "m", "v"),
		"one.safetensors":       filled(mebibyte, "w"),
		"small.safetensors":     filled(zeros(1024), "a", "b"),
		"sparse.safetensors":    string(oneValue),
	}
	if damage := f.inspect(t, nil).Damage; damage != nil {
		t.Error(damage)
	}
}

func TestAbsentShardsThatAreNoDamage(t *testing.T) {
	f := folder{"m/model.safetensors.index.json": indexOf("a", "b"), "m/a": safe("w")}
	with, without := f.inspect(t, func(path string) bool { return path == "m/b" }), f.inspect(t, nil)
	if with.Damage != nil || without.Damage == nil || !reflect.DeepEqual(with.Files, without.Files) {
		t.Errorf("excluded: %+v\nnot excluded: %+v", with, without)
	}
	f["m/b"], f["m/pytorch_model.bin.index.json"] = safe("v"), indexOf("a.bin", "b.bin")
	if damage := f.inspect(t, nil).Damage; damage != nil {
		t.Errorf("the index of a format that was not downloaded: %v", damage)
	}
}

// flaky fails its nth read.
type flaky struct {
	memoryFile
	n *int
}

func (f flaky) ReadAt(p []byte, off int64) (int, error) {
	*f.n--
	if *f.n == 0 {
		return 0, os.ErrPermission
	}
	return f.memoryFile.ReadAt(p, off)
}

func TestFailedReadIsNeverAVerdict(t *testing.T) {
	f := folder{
		"a": safe("w"), "b": ggufOf("w"), "c": torchOf(t, zip.Store, "w"), "d": legacyOf("w"), "e.pt": zeros(9000),
		"f.index.json": indexOf("a"), ".metadata": metadataOf("c", 0, 1),
	}
	for _, in := range f.inputs() {
		for failAt := 1; ; failAt++ {
			n := failAt
			in.Open = func() (ReaderAtCloser, error) { return flaky{memoryFile{strings.NewReader(f[in.Path])}, &n}, nil }
			_, err := Inspect(t.Context(), []Input{in}, merkle.NewestScheme, nil)
			if n > 0 {
				break
			}
			if !errors.Is(err, os.ErrPermission) {
				t.Errorf("%q with read %d failing: %v", in.Path, failAt, err)
			}
		}
	}
}

func TestOtherFailures(t *testing.T) {
	inputs := folder{"a": safe("w")}.inputs()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Inspect(ctx, inputs, merkle.NewestScheme, nil); !errors.Is(err, context.Canceled) {
		t.Errorf("cancelled: %v", err)
	}
	inputs[0].Size++
	if _, err := Inspect(t.Context(), inputs, merkle.NewestScheme, nil); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("shrunk: %v", err)
	}
	inputs[0].Open = func() (ReaderAtCloser, error) { return nil, os.ErrNotExist }
	if _, err := Inspect(t.Context(), inputs, merkle.NewestScheme, nil); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("gone: %v", err)
	}
}

func TestLooksLikeWeights(t *testing.T) {
	for want, names := range map[bool]string{
		true:  "a/x.safetensors X.GGUF __0_0.distcp optimizer.pt consolidated.00.pth pytorch_model.bin tf_model.h5 x-1-of-2.bin model.safetensors.index.fp16.json pytorch_model.bin.index.json",
		false: "config.json model_index.json search.index.json training_args.bin rng_state_0.pth scheduler.pt model/data.bin tokenizer.model ._x.safetensors",
	} {
		for name := range strings.FieldsSeq(names) {
			if LooksLikeWeights(name) != want {
				t.Errorf("%q: want %v", name, want)
			}
		}
	}
}

func FuzzInspect(f *testing.F) {
	torch := torchOf(f, zip.Store, "w")
	f.Add("model.safetensors.index.json", indexOf("a"), "a", safe("w"))
	f.Add(".metadata", metadataOf("a", 0, 1), "a", torch+torch)
	f.Add("m-1-of-2.gguf", ggufOf("w"), "m-2-of-2.gguf", legacyOf("w"))
	f.Fuzz(func(t *testing.T, nameA, a, nameB, b string) {
		files := folder{nameA: a, nameB: b}
		report := files.inspect(t, nil)
		if again := files.inspect(t, nil); !reflect.DeepEqual(report, again) {
			t.Fatalf("%+v, then %+v", report, again)
		}
		seen := make(map[[2]string]bool)
		for i, in := range files.inputs() {
			file := report.Files[i]
			if err := checkTensors(file.Tensors, in.Size); err != nil || (file.Set == "") != (file.Tensors == nil) {
				t.Fatalf("%+v: %v", file, err)
			}
			for _, tensor := range file.Tensors {
				for _, name := range tensor.Names {
					if seen[[2]string{file.Set, name}] {
						t.Fatalf("set %q repeats %q", file.Set, name)
					}
					seen[[2]string{file.Set, name}] = true
				}
			}
		}
	})
}
