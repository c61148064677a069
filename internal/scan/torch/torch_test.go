package torch

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// summary gives each tensor's names, dtype, shape and bytes.
func summary(content []byte, f *File) string {
	var lines []string
	for _, t := range f.Tensors {
		lines = append(lines, fmt.Sprintf("%s %s%v %s", strings.Join(t.Names, ","), t.DType, t.Shape, content[t.Offset:][:t.Size]))
	}
	return strings.Join(lines, "; ")
}

func readZip(b []byte) (*File, error)    { return ReadZip(bytes.NewReader(b), int64(len(b))) }
func readLegacy(b []byte) (*File, error) { return ReadLegacy(bytes.NewReader(b), int64(len(b))) }

const eightBytes = "aabbccdd"

type viewCase struct{ name, root, want string }

// viewCases are pickles over one storage that holds eightBytes.
func viewCases() []viewCase {
	s, raw := ref("Half", "0", 4), ref("Untyped", "0", 8)
	all := vector(s, 0, 4)
	bomb := tuple(all) + "q\x00" + strings.Repeat("h\x00\x86q\x00", 100)
	return []viewCase{
		{"bare", all, "tensor F16[4] aabbccdd"},
		{"tied", dict("b", all+"q\x00", "a", "h\x00", "c", all), "a,b,c F16[4] aabbccdd"},
		{"flat buffer", dict("b", vector(s, 2, 2), "a", vector(s, 0, 1)), "a F16[1] aa; b F16[2] ccdd"},
		{"scalar and empty", dict("s", strided(s, 1, ")", ")"), "e", vector(s, 9, 0)), "e F16[0] ; s F16[] bb"},
		{"unit dimension", dict("a", strided(s, 0, nums(2, 1, 2), nums(2, 0, 1))), "a F16[2 1 2] aabbccdd"},
		{"transposed", dict("a", strided(s, 0, nums(2, 2), nums(1, 2))), "a#storage F16[4] aabbccdd"},
		{"broadcast", dict("a", strided(s, 0, nums(3), nums(0))), "a#storage F16[4] aabbccdd"},
		{"overlap", dict("a", vector(s, 0, 3), "b", vector(s, 2, 2)), "a#storage,b#storage F16[4] aabbccdd"},
		{"reshaped", dict("a", all, "b", strided(s, 0, nums(2, 2), nums(2, 1))), "a#storage,b#storage F16[4] aabbccdd"},
		{"outside", dict("a", vector(s, 1, 4)), "a#storage F16[4] aabbccdd"},
		{"overflow", dict("a", vector(s, 1<<62, 1<<62)), "a#storage F16[4] aabbccdd"},
		{"two dtypes", dict("a", all, "b", typed(raw, "uint32", 2)), "a#storage,b#storage U8[8] aabbccdd"},
		{"float8", dict("a", typed(raw, "float8_e4m3fn", 8)), "a F8_E4M3[8] aabbccdd"},
		{"float4", dict("a", typed(raw, "float4_e2m1fn_x2", 8)), "a F4[16] aabbccdd"},
		{"unknown dtype", dict("a", typed(raw, "float3", 8)), "a#storage U8[8] aabbccdd"},
		{"unknown function", dict("a", call(utils("_rebuild_qtensor"), s)), "a.0#storage F16[4] aabbccdd"},
		{"optimizer", dict("state", "}"+num(3)+dict("exp_avg", all)+"s"), "state.3.exp_avg F16[4] aabbccdd"},
		{"module", object("_modules", dict("fc", object("_parameters", dict("w", call(utils("_rebuild_parameter"), all, "\x88", "}"))))), "fc.w F16[4] aabbccdd"},
		{"from a TPU", dict("w", call(utils("_rebuild_device_tensor_from_cpu_tensor"), all, global("torch", "float16"), str("xla:0"), "\x89")), "w F16[4] aabbccdd"},
		{"Python 2", call(global("collections", "OrderedDict"), tuple(tuple(str("w"), all))), "w F16[4] aabbccdd"},
		{"clashing names", dict("a.b", all, "a.b~2", all, "a", dict("b", all)), "a.b,a.b~2,a.b~3 F16[4] aabbccdd"},
		{"cycle", "}q\x00(" + str("self") + "h\x00" + str("w") + all + "u", "w F16[4] aabbccdd"},
		{"exponential sharing", bomb, strings.Repeat("0.", 100) + "0 F16[4] aabbccdd"},
	}
}

func TestViews(t *testing.T) {
	for _, c := range viewCases() {
		b := saved(t, c.root, "data/0", eightBytes)
		if f, err := readZip(b); err != nil {
			t.Errorf("%s: %v", c.name, err)
		} else if got := summary(b, f); got != c.want || f.Note != "" {
			t.Errorf("%s: got %q, note %q; want %q", c.name, got, f.Note, c.want)
		}
	}
}

func twoTensors() string {
	return dict("a", vector(ref("Half", "0", 1), 0, 1), "b", vector(ref("Short", "1", 2), 0, 2))
}

func TestArchives(t *testing.T) {
	root := twoTensors()
	whole := saved(t, root, "data/0", "aa", "data/1", "bbcc")
	for _, c := range []struct {
		name, want, note string
		file             []byte
	}{
		{"big-endian", "a F16_BE[1] aa; b I16_BE[2] bbcc", "", saved(t, root, "byteorder", "big", "data/0", "aa", "data/1", "bbcc")},
		{"padded", "a F16[1] aa; b I16[2] bbcc", "", append(whole, 0, 0, 0)},
		{"deflated storage", "b I16[2] bbcc", "compression", saved(t, root, "data/0!", "aa", "data/1", "bbcc")},
		{"unused storage", "", "no tensor", saved(t, "N", "data/0", "aa")},
		{"no storages", "", "", saved(t, "not a pickle")},
	} {
		if f, err := readZip(c.file); err != nil {
			t.Errorf("%s: %v", c.name, err)
		} else if got := summary(c.file, f); got != c.want || !strings.Contains(f.Note, c.note) || (f.Note == "") != (c.note == "") {
			t.Errorf("%s: got %q, note %q", c.name, got, f.Note)
		}
	}
}

func TestRefusals(t *testing.T) {
	w := vector(ref("Half", "0", 1), 0, 1)
	longKey := "}" + str(strings.Repeat("k", 8000))
	for want, b := range map[string][]byte{
		"not PyTorch's":    zipOf(t, "data.pkl", "N."),
		"compression":      zipOf(t, "data.pkl!", "N.", "version", "3", "data/0", "aa"),
		`"b" is missing`:   saved(t, twoTensors(), "data/0", "aa"),
		"repeats an entry": saved(t, w, "data/0", "aa", "data/0", "bb"),
		"byte order":       saved(t, w, "byteorder", "middle", "data/0", "aa"),
		"unreadable":       saved(t, "\xff", "data/0", "aa"),
		"nests over":       saved(t, w+strings.Repeat("\x85", maxDepth+1), "data/0", "aa"),
		"bytes of names":   saved(t, strings.Repeat(longKey, 20)+tuple(w, strings.Repeat("2", 1000))+strings.Repeat("s", 20), "data/0", "aa"),
		"end to end":       slices.Concat(saved(t, "N"), saved(t, "N")),
	} {
		if _, err := readZip(b); err == nil || !strings.Contains(err.Error(), want) || errors.Is(err, ErrTruncated) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// holed is a file with a long run of zeros between two parts.
type holed struct {
	before, after []byte
	hole          int64
}

func (h *holed) Write(p []byte) (int, error) {
	switch {
	case len(p) >= 1<<20:
		h.hole += int64(len(p))
	case h.hole == 0:
		h.before = append(h.before, p...)
	default:
		h.after = append(h.after, p...)
	}
	return len(p), nil
}

func (h *holed) ReadAt(p []byte, off int64) (int, error) {
	for i := range p {
		switch at := off + int64(i) - int64(len(h.before)); {
		case at < 0:
			p[i] = h.before[off+int64(i)]
		case at < h.hole:
			p[i] = 0
		case at-h.hole < int64(len(h.after)):
			p[i] = h.after[at-h.hole]
		default:
			return i, io.EOF
		}
	}
	return len(p), nil
}

func TestZip64(t *testing.T) {
	const big = 5 << 30
	var file holed
	writeBigArchive(t, &file, dict("a", vector(ref("Byte", "0", big), 0, big), "b", vector(ref("Byte", "1", 2), 0, 2)), big)
	f, err := ReadZip(&file, int64(len(file.before)+len(file.after))+file.hole)
	if err != nil || len(f.Tensors) != 2 {
		t.Fatalf("got %+v, %v", f, err)
	}
	a, b := f.Tensors[0], f.Tensors[1]
	if data, err := readAt(&file, b.Offset, b.Size); err != nil || string(data) != "bb" || a.Size != big || a.Offset != int64(len(file.before)) {
		t.Errorf("got %+v, then %q, %v", f.Tensors, data, err)
	}
}

func TestLegacy(t *testing.T) {
	b := savedLegacy(twoTensors(), "aa", "bbcc")
	f, err := readLegacy(b)
	if err != nil || !HasLegacyMagic(b) {
		t.Fatal(err)
	}
	if got, want := summary(b, f), "b I16[2] bbcc; a F16[1] aa"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if _, err := readLegacy(savedLegacy(twoTensors(), "aaaa", "bbcc")); err == nil || errors.Is(err, ErrTruncated) {
		t.Errorf("a count that disagrees with the pickle: %v", err)
	}
	clear(b[len(b)-10:])
	if _, err := readLegacy(b); !errors.Is(err, ErrTruncated) {
		t.Errorf("a zeroed end: %v", err)
	}
}

func TestEveryCutIsTruncation(t *testing.T) {
	one := saved(t, twoTensors(), "data/0", "aa", "data/1", "bbcc")
	two := slices.Concat(one, one)
	for n := range two {
		if _, err := readZip(two[:n]); errors.Is(err, ErrTruncated) == (n == len(one)) {
			t.Fatalf("%d of %d bytes: %v", n, len(two), err)
		}
	}
	legacy := savedLegacy(twoTensors(), "aa", "bbcc")
	for n := range legacy {
		if _, err := readLegacy(legacy[:n]); !errors.Is(err, ErrTruncated) {
			t.Fatalf("%d of %d legacy bytes: %v", n, len(legacy), err)
		}
	}
}

func metadata(length int) string {
	item := func(key string, position string, n int) string {
		return object("fqn", str(key), "offset", call(global("torch", "Size"), position)) +
			object("relative_path", str("f"), "offset", num(n*length), "length", num(length))
	}
	return object("storage_data", "}("+item("b", nums(0), 0)+item("w", nums(0, 0), 1)+item("w", nums(8, 0), 2)+"u") + "."
}

func TestDistributed(t *testing.T) {
	one := saved(t, vector(ref("Half", "0", 1), 0, 1), "data/0", "aa")
	n, text := int64(len(one)), metadata(len(one))
	files, err := ReadMetadata(strings.NewReader(text), int64(len(text)))
	if want := map[string][]Item{"f": {{"b", 0, n}, {"w@0,0", n, n}, {"w@8,0", 2 * n, n}}}; err != nil || !reflect.DeepEqual(files, want) {
		t.Fatalf("got %v, %v", files, err)
	}
	b := bytes.Repeat(one, 4)
	f, err := ReadDistributed(bytes.NewReader(b), 4*n, "f", files["f"])
	if err != nil {
		t.Fatal(err)
	}
	if got, want := summary(b, f), "b F16[1] aa; w@0,0 F16[1] aa; w@8,0 F16[1] aa; f.3 F16[1] aa"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

// checkFile checks what File promises. Tensors may overlap only if zip entries do.
func checkFile(t *testing.T, f *File, size int, mayOverlap bool) {
	if f == nil {
		return
	}
	var end int64
	seen := make(map[string]bool)
	for _, tensor := range f.Tensors {
		if tensor.Offset < 0 || tensor.Size < 0 || tensor.Size > int64(size)-tensor.Offset || tensor.Offset < end && !mayOverlap {
			t.Fatalf("%+v after byte %d of %d", tensor, end, size)
		}
		end = tensor.Offset + tensor.Size
		for _, name := range tensor.Names {
			if seen[name] {
				t.Fatalf("%q is repeated", name)
			}
			seen[name] = true
		}
	}
}

func FuzzViews(f *testing.F) {
	for _, c := range viewCases() {
		f.Add(c.root)
	}
	f.Fuzz(func(t *testing.T, root string) {
		b := saved(t, root, "data/0", eightBytes, "data/1", "")
		file, _ := readZip(b)
		checkFile(t, file, len(b), false)
	})
}

func FuzzArchives(f *testing.F) {
	one := saved(f, twoTensors(), "data/0", "aa", "data/1", "bbcc")
	f.Add(one)
	f.Add(slices.Concat(one, one))
	f.Fuzz(func(t *testing.T, b []byte) {
		file, _ := ReadDistributed(bytes.NewReader(b), int64(len(b)), "f", nil)
		checkFile(t, file, len(b), true)
	})
}

func FuzzLegacy(f *testing.F) {
	f.Add(savedLegacy(twoTensors(), "aa", "bbcc"))
	f.Fuzz(func(t *testing.T, b []byte) {
		file, _ := readLegacy(b)
		checkFile(t, file, len(b), false)
	})
}

func FuzzMetadata(f *testing.F) {
	f.Add(metadata(10))
	f.Fuzz(func(t *testing.T, text string) {
		files, _ := ReadMetadata(strings.NewReader(text), int64(len(text)))
		for _, items := range files {
			if slices.ContainsFunc(items, func(item Item) bool { return item.Offset < 0 || item.Length < 0 }) {
				t.Fatalf("negative range in %v", items)
			}
		}
	})
}
