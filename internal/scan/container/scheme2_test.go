package container

import (
	"archive/zip"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"

	ct "mstore/internal/testkit/containertest"
	"mstore/merkle"
)

// found lists each tensor as its set, its names and its first bytes.
func (f folder) found(report Report) string {
	var lines []string
	for i, in := range f.inputs() {
		for _, t := range report.Files[i].Tensors {
			lines = append(lines, fmt.Sprintf("%s:%s=%.4s", report.Files[i].Set, strings.Join(t.Names, ","), f[in.Path][t.Offset:][:t.Size]))
		}
	}
	return strings.Join(lines, " ")
}

func TestScheme2Containers(t *testing.T) {
	npy, onnx, torch := ct.NPY("abcd"), ct.ONNX(ct.Inline("w", "abcd")), torchOf(t, zip.Store, "w")
	flax := func(name string) string { return ct.FlaxMap(name, ct.FlaxArray("float32", "abcd", 1)) }
	split := ct.ONNX(ct.Inline("i", "iiii"), ct.External("b", "d", 5, 4), ct.External("a", "./d", 1, 4), ct.External("tied", "d", 5, 4),
		ct.External("overlaps", "d", 6, 4), ct.External("beyond", "d", 8, 4), ct.External("absent", "nowhere", 0, 4))
	for _, c := range []struct {
		files folder
		want  string
	}{
		{folder{"a.0.npy": npy, "b": npy, "opt/a.npy": npy}, "arrays:a.0=abcd arrays:b=abcd opt:a=abcd"},
		{folder{"m.npz": ct.NPZ("w.npy", npy)}, "m:w=abcd"},
		{folder{"model.onnx": onnx, "model.pt": torch}, "model.onnx:w=abcd model:w=data"},
		{folder{"x/m.onnx": split, "x/d": "-aaaabbbb-"}, "x/m:a=aaaa x/m:b,tied=bbbb x/m:i=iiii"},
		{folder{"m": ct.ONNX(ct.External("a", "a", 0, 4), ct.External("b", `sub\b`, 0, 4)), "a": "aaaa", "sub/b": "bbbb"}, "m:a=aaaa m:b=bbbb"},
		{folder{"1.onnx": ct.ONNX(ct.External("a", "d", 0, 4)), "2.onnx": ct.ONNX(ct.External("b", "d", 4, 4)), "d": "aaaabbbb"}, "1:a=aaaa"},
		{folder{"m.onnx": ct.ONNX(ct.External("a", "m.onnx", 0, 4), ct.External("b", "w.npy", 0, 4)), "w.npy": npy}, "arrays:w=abcd"},
		{folder{"m-1-of-2.msgpack": flax("a"), "m-2-of-2.msgpack": flax("b")}, "m:a=abcd m:b=abcd"},
		{folder{"m-1-of-2.safetensors": safe("a"), "m-2-of-2.safetensors": safe("b") + "trailer"}, "m:a=data m:b=data"},
		{folder{"m.nemo": ct.Tar("./model_config.yaml", "a: 1", "./model_weights.ckpt", torch)}, "m:w=data"},
		{folder{"m.nemo": ct.Tar("./w/.metadata", metadataOf("__0_0.distcp", 0, len(torch)), "./w/__0_0.distcp", torch)}, "m:key.w=data"},
		{folder{"m.tar": ct.Tar("step-7/z.gguf", ggufOf("w"), "step-7/ema/m.safetensors", safe("w"))}, "m:z/w=data m:ema/m/w=data"},
		{folder{"m.tar": ct.Tar("d", "aaaa", "m.onnx", ct.ONNX(ct.External("a", "d", 0, 4)), "inner.tar", ct.Tar("x.npy", npy))}, "m:a=aaaa"},
	} {
		report := c.files.inspect(t, nil)
		if got := c.files.found(report); got != c.want || report.Scheme != 2 {
			t.Errorf("got %q in scheme %d, want %q", got, report.Scheme, c.want)
		}
		older, err := Inspect(t.Context(), c.files.inputs(), 1, nil)
		if err != nil || older.Scheme != 1 || !reflect.DeepEqual(older.Files, report.Scheme1) || !reflect.DeepEqual(older.Damage, report.Damage) {
			t.Errorf("%s: scheme 1 gives %+v and %v", c.want, older, err)
		}
	}
}

func TestWhatScheme2CannotParseStaysInScheme1(t *testing.T) {
	filler := strings.Repeat("x", minNoted)
	for name, c := range map[string]struct{ data, note string }{
		"model.onnx":   {half(ct.ONNX(ct.Inline("w", "abcd"))), "cut short"},
		"alone.onnx":   {ct.ONNX(ct.External("w", "d", 0, 4)), "other files"},
		"name.onnx":    {ct.ONNX(ct.Inline("\xff", "abcd")), "not UTF-8"},
		"model.npy":    {ct.NPYWith("{'descr': '|O', 'fortran_order': False, 'shape': (), }", filler), "plain numbers"},
		"model.npz":    {zipOf(t, zip.Deflate, "w.npy", "x") + filler, "not savez_compressed"},
		"model.tar":    {ct.Tar("tf_model.h5", "\x89HDF\r\n\x1a\n"+filler), "no tensors"},
		"model.nemo":   {ct.Tar("m.safetensors", safe("w"), "b", filler)[:minNoted], "cut short"},
		"conf.msgpack": {ct.FlaxMap("a", "\x01"), ""},
	} {
		report := folder{name: c.data, "z.safetensors": safe("w")}.inspect(t, nil)
		file := report.Files[0]
		if report.Scheme != 1 || report.Damage != nil || file.Tensors != nil || !strings.Contains(file.Note, c.note) || c.note == "" && file.Note != "" {
			t.Errorf("%s: got %+v", name, report)
		}
	}
}

func TestStrictAcceptsWhatScheme2Parses(t *testing.T) {
	model := ct.ONNX(ct.External("w", "d", 0, 4))
	for want, files := range []folder{{"m.onnx": model, "d": "abcd"}, {"m.onnx": model, "d": "abc"}} {
		if flaws, err := Strict(t.Context(), files.inputs(), nil); err != nil || len(flaws) != want {
			t.Errorf("got %v and %v, want %d flaws", flaws, err, want)
		}
	}
}

// A failingFile fails its read with the given number.
type failingFile struct {
	ReaderAtCloser
	readsLeft *int
}

func (f failingFile) ReadAt(p []byte, offset int64) (int, error) {
	*f.readsLeft--
	if *f.readsLeft == 0 {
		return 0, io.ErrClosedPipe
	}
	return f.ReaderAtCloser.ReadAt(p, offset)
}

func TestFailedReadInAnArchiveIsNeverTakenForContent(t *testing.T) {
	in := folder{"m.tar": ct.Tar("a.npz", ct.NPZ("a.npy", ct.NPY("abcd")), "b.pt", torchOf(t, zip.Store, "b"))}.inputs()[0]
	open := in.Open
	for failing := 1; ; failing++ {
		readsLeft := failing
		in.Open = func() (ReaderAtCloser, error) {
			f, err := open()
			return failingFile{f, &readsLeft}, err
		}
		_, err := Inspect(t.Context(), []Input{in}, merkle.NewestScheme, nil)
		if readsLeft > 0 {
			return
		}
		if !errors.Is(err, io.ErrClosedPipe) {
			t.Fatalf("read %d failed, and the error is %v", failing, err)
		}
	}
}

func FuzzScheme2(f *testing.F) {
	model := ct.ONNX(ct.Inline("i", "abcd"), ct.External("a", "d", 0, 4), ct.External("b", "d", 4, 4))
	ct.Fuzz(f, func(t *testing.T, data string) {
		files := folder{"d": "aaaabbbb", "m": data}
		report := files.inspect(t, nil)
		var names []string
		for i, in := range files.inputs() {
			file := report.Files[i]
			if err := checkTensors(file.Tensors, in.Size); err != nil || (file.Set == "") != (file.Tensors == nil) {
				t.Fatalf("%+v: %v", file, err)
			}
			for _, tensor := range file.Tensors {
				names = append(names, tensor.Names...)
			}
		}
		if count := len(names); len(slices.Compact(slices.Sorted(slices.Values(names)))) != count {
			t.Fatalf("the names repeat: %q", names)
		}
	}, model, ct.Tar("m", model, "d", "aaaabbbb", "a.npy", ct.NPY("abcd")), safe("w")+"trailer")
}
