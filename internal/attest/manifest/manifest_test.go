package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/scan"
	"mstore/internal/testkit/modeltest"
	"mstore/merkle"
)

func put(t testing.TB, dir, name string, data []byte) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, data, 0o666); err != nil {
		t.Fatal(err)
	}
	return path
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func read(t testing.TB, path string, needs Needs) *Reading {
	l := must(scan.List(t.Context(), path, scan.ListOptions{}))
	return must(Scan(t.Context(), l, needs, scan.Visitor{}, work.Progress(nil).Start("", 0)))
}

// check holds path to the claim, and returns the problems, a line each, and the notes.
func check(t testing.TB, c *Claim, path string) (problems, notes string) {
	opts, needs := scan.ListOptions{AllowDamaged: true}, Needs{}
	c.Prepare(&opts)
	l := must(scan.List(t.Context(), path, opts))
	m := must(c.Match(t.Context(), l))
	m.AddNeeds(&needs)
	r := m.Compare(must(Scan(t.Context(), l, needs, scan.Visitor{}, work.Progress(nil).Start("", 0))))
	for _, p := range r.Problems {
		problems += p.String() + "\n"
	}
	return problems, strings.Join(r.Notes, "\n")
}

func TestManifestIsTrueAndCanonical(t *testing.T) {
	dir := modeltest.New(1, 2, 1100).Dir(t)
	got := read(t, dir, Needs{Tensors: true})
	data := must(os.ReadFile(filepath.Join(dir, "model.safetensors")))
	if len(got.Tensors) != 5 || len(got.Tensors[0].tree.Chunks) != 3 {
		t.Fatalf("%d tensors", len(got.Tensors))
	}
	for _, tensor := range got.Tensors {
		if merkle.Sum(data[tensor.Offset:][:tensor.Length]) != tensor.SHA256 {
			t.Errorf("%s has the wrong range or hash", tensor.Name)
		}
	}
	got.Labels = map[string]string{"z": "<é>", "a": "\n"}
	encoded := must(got.Encode())
	// The standard library sorts a map's keys, and adds only the newline.
	var generic map[string]any
	var again bytes.Buffer
	d, e := json.NewDecoder(bytes.NewReader(encoded)), json.NewEncoder(&again)
	d.UseNumber()
	e.SetEscapeHTML(false)
	if d.Decode(&generic) != nil || e.Encode(generic) != nil || !bytes.Equal(again.Bytes(), encoded) {
		t.Errorf("not canonical:\n%s\n%s", encoded, &again)
	}
}

func TestFalseManifestOfTrueFiles(t *testing.T) {
	dir := modeltest.New(1, 1, 4).Dir(t)
	encoded := must(read(t, dir, Needs{Tensors: true}).Encode())
	for want, lie := range map[string]func(*Claim){
		"their root is":           func(c *Claim) { c.Root[0]++ },
		"other weights digests":   func(c *Claim) { c.Weights[0].Root[0]++ },
		"embed.weight: the file":  func(c *Claim) { c.Tensors[0].SHA256[0]++ },
		"mlp.weight: the file":    func(c *Claim) { c.Tensors[1].Offset++ },
		"norm.weight: the file":   func(c *Claim) { c.Tensors[2].Shape = []uint64{2, 256} },
		"they have 3 tensors":     func(c *Claim) { c.Tensors = c.Tensors[:2] },
		"23 bytes instead of 100": func(c *Claim) { c.Files[0].Size = 100 },
	} {
		c := must(Parse(encoded))
		lie(c)
		if problems, _ := check(t, c, dir); !strings.Contains(problems, want) {
			t.Errorf("got %q, want %q", problems, want)
		}
	}
}

func TestChangesArePinned(t *testing.T) {
	model := modeltest.New(1, 1, 4)
	dir, data := model.Dir(t), model.Safetensors("BF16")
	c := must(Parse(must(read(t, dir, Needs{Tensors: true}).Encode())))
	replace := func(old, new string) []byte { return bytes.Replace(data, []byte(old), []byte(new), 1) }
	for want, changed := range map[string][]byte{
		"layers.0.mlp.weight: changed\n":                       model.Tune(1, 1, "layers.0.mlp.weight").Safetensors("BF16"),
		"layers.0.norm.weight: missing from the file":          model[:2].Safetensors("BF16"),
		"embex.weight: extra in the file":                      replace("embed", "embex"),
		"it is BF16 [512 8] instead of BF16 [8 512]":           replace("[8,512]", "[512,8]"),
		"changed outside its tensors":                          replace(`"dtype":"BF16","shape":[8,512]`, `"shape":[8,512],"dtype":"BF16"`),
		"model.safetensors: layers.0.norm.weight: changed: tr": data[:len(data)-1],
		"model.safetensors: changed: ":                         replace("{", "["),
	} {
		put(t, dir, "model.safetensors", changed)
		if problems, _ := check(t, c, dir); !strings.Contains(problems, want) {
			t.Errorf("got %q, want %q", problems, want)
		}
	}
}

func TestSidecar(t *testing.T) {
	const current, older = "0da2b43c1ea5ccc708923946520d0ec594c1885fa6bd57ecaf50c50e9d3e62c8", "31536454670ad23f77c7069c891c1215ed4b2757eef0e17afa93c002ab9c5d65"
	dir := t.TempDir()
	path := put(t, dir, "f", []byte("abcdefghij"))
	encoded := string(must(read(t, path, Needs{Sidecar: "f", ChunkSize: 4}).Sidecar.Encode()))
	sum := func(s string) merkle.ID { return merkle.Sum([]byte(s)) }
	want := fmt.Sprintf(`{"artifact":"f","size_bytes":10,"sha256":"%s","chunk_size_bytes":4,"chunk_count":3,"merkle_root":"%s","chunks":[`+
		`{"index":0,"offset":0,"size":4,"sha256":"%s"},{"index":1,"offset":4,"size":4,"sha256":"%s"},{"index":2,"offset":8,"size":2,"sha256":"%s"}]}`,
		sum("abcdefghij"), current, sum("abcd"), sum("efgh"), sum("ij"))
	if got := strings.Join(strings.Fields(encoded), ""); got != want {
		t.Fatalf("got %s\nwant %s", got, want)
	}
	for _, c := range []struct{ old, new, data, problem, note string }{
		{"", "", "abcdefghij", "", "the current rule"},
		{current, older, "abcdefghij", "", "the older rule"},
		{current, strings.Repeat("1", 64), "abcdefghij", "neither rule", ""},
		{`count":3`, `count":4`, "abcdefghij", "counts 4 chunks", ""},
		{`size_bytes":10`, `size_bytes":11`, "abcdefghij", "10 bytes instead of 11", ""},
		{`"offset":4`, `"offset":5`, "abcdefghij", "list of chunks", ""},
		{`bytes":4`, `bytes":5`, "abcdefghij", "neither rule", ""},
		{sum("abcdefghij").String(), older, "abcdefghij", "f: changed", ""},
		{"", "", "abcdeXghij", "f: chunk 1: changed, within bytes 4 to 7", ""},
		{"", "", "abcdefgh", "8 bytes instead of 10", ""},
	} {
		put(t, dir, "f", []byte(c.data))
		problems, notes := check(t, must(Parse([]byte(strings.Replace(want, c.old, c.new, 1)))), path)
		if !strings.Contains(problems, c.problem) || c.problem == "" && problems != "" || !strings.Contains(notes, c.note) {
			t.Errorf("%+v: got %q and %q", c, problems, notes)
		}
	}
}

// Since an odd node is paired with itself, repeating the last chunk keeps the root.
func TestSidecarRefusesRepeatedLastChunk(t *testing.T) {
	needs := Needs{Sidecar: "f", ChunkSize: 4}
	three := read(t, put(t, t.TempDir(), "f", []byte("aaaabbbbcccc")), needs).Sidecar
	four := put(t, t.TempDir(), "f", []byte("aaaabbbbcccccccc"))
	problems, _ := check(t, must(Parse(must(three.Encode()))), four)
	if read(t, four, needs).Sidecar.MerkleRoot != three.MerkleRoot || problems == "" {
		t.Errorf("problems: %q", problems)
	}
}

func TestSidecarChunksAreOfTheWholeFile(t *testing.T) {
	for _, data := range [][]byte{nil, modeltest.New(1, 2, 600).Safetensors("BF16")} {
		for _, size := range []int{4099, DefaultChunkSize, 1 << 40} {
			s := read(t, put(t, t.TempDir(), "f", data), Needs{Sidecar: "f", ChunkSize: int64(size)}).Sidecar
			if !slices.EqualFunc(s.Chunks, slices.Collect(slices.Chunk(data, size)), func(b block, data []byte) bool { return b.SHA256 == merkle.Sum(data) }) {
				t.Errorf("%d bytes in chunks of %d", len(data), size)
			}
		}
	}
}

func TestChecksumListsAsPeopleHaveThem(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "model")
	put(t, dir, "a b.txt", []byte("a"))
	put(t, dir, "sub/é.bin", []byte("b"))
	a, b := merkle.Sum([]byte("a")), merkle.Sum([]byte("b"))
	clean := fmt.Sprintf("%s  a b.txt\n%s  sub/é.bin\n", a, b)
	if got := string(EncodeSums(read(t, dir, Needs{}).Files)); got != clean {
		t.Fatalf("wrote %q", got)
	}
	every := func(old, new string) string { return strings.ReplaceAll(clean, old, new) }
	for name, list := range map[string]string{
		"clean":       clean,
		"CRLF":        every("\n", "\r\n"),
		"CR":          every("\n", "\r"),
		"blanks":      every("\n", " \t\n"),
		"binary":      every("  ", " *"),
		"dot":         every("  ", "  ./"),
		"one space":   every("  ", " "),
		"tab":         every("  ", "\t"),
		"backslashes": strings.ReplaceAll(every("  ", "  ./"), "/", `\`),
		"from above":  every("  ", "  model/"),
		"unfinished":  strings.TrimSpace(clean),
		"repeated":    clean + clean,
		"comments":    "# release 1\n\n" + clean + "\n",
		"BOM":         "\uFEFF" + clean,
		"UTF-16":      must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(every("\n", "\r\n"))),
		"all at once": fmt.Sprintf("%X *./sub/é.bin\r\n%X *./a b.txt\r\n", b[:], a[:]),
		"tagged":      fmt.Sprintf("SHA256 (a b.txt) = %s\nSHA2-256(sub/é.bin)= %s\n", a, b),
	} {
		c := must(Read(put(t, t.TempDir(), "SUMS", []byte(list))))
		if problems, _ := check(t, c, dir); problems != "" {
			t.Errorf("%s: %s", name, problems)
		}
		c.Files[1].SHA256[0]++
		if problems, _ := check(t, c, dir); problems != "sub/é.bin: changed\n" {
			t.Errorf("%s, with a wrong hash: %q", name, problems)
		}
	}
}

func TestChecksumListsOfOtherThings(t *testing.T) {
	dir := t.TempDir()
	a, sum := put(t, dir, "a", []byte("a")), merkle.Sum([]byte("a")).String()
	put(t, dir, ".git/HEAD", []byte("a"))
	for _, c := range []struct{ list, path, want string }{
		{"$  a\n$  SUMS\n$  .git/HEAD\n", dir, ""},
		{"$  a\n" + strings.Repeat("0", 64) + "  .git/HEAD\n", dir, ".git/HEAD: changed\n"},
		{"$  b\n", dir, "a: extra: the checksum list does not list it\nb: missing\n"},
		{"$\n", dir, "the checksum list is about a single file, and this is a folder\n"},
		{"$\n", a, ""},
		{"$  /elsewhere/old-name\n", a, ""},
		{"$  a\n$  b\n", a, ""},
		{"$  b\n$  c\n", a, "a: extra: the checksum list does not list it\n"},
	} {
		claim := must(Read(put(t, dir, "SUMS", []byte(strings.ReplaceAll(c.list, "$", sum)))))
		if problems, _ := check(t, claim, c.path); problems != c.want {
			t.Errorf("%q: got %q, want %q", c.list, problems, c.want)
		}
	}
}

func TestTrailingBlanksAreNoName(t *testing.T) {
	dir := t.TempDir()
	a, sum := put(t, dir, "a", []byte("a")), merkle.Sum([]byte("a")).String()
	for _, line := range []string{sum + "   ", sum + "  a \t"} {
		if problems, notes := check(t, must(Parse([]byte(line))), a); problems+notes != "" {
			t.Errorf("%q: %s%s", line, problems, notes)
		}
	}
}

func TestFolderIsNoManifest(t *testing.T) {
	if _, err := Read(t.TempDir()); !errors.Is(err, fault.ErrUsage) {
		t.Errorf("got %v", err)
	}
}

func TestAwkwardNamesSurviveSums(t *testing.T) {
	var files []File
	for _, name := range []string{" space ", "*star", "-", "back\\slash", "line\nbreak\r"} {
		files = append(files, File{name, UnknownSize, merkle.Sum([]byte(name))})
	}
	if got := must(Parse(EncodeSums(files))).Files; !reflect.DeepEqual(got, files) {
		t.Errorf("got %v", got)
	}
}

func TestParseRefuses(t *testing.T) {
	sums := strings.NewReplacer("$", strings.Repeat("1", 64), "%", strings.Repeat("2", 64))
	for text, want := range map[string]string{
		"": "no files",
		"d41d8cd98f00b204e9800998ecf8427e  md5.txt": "line 1",
		"$  a\n<html>":                    "line 2",
		"$  a\n%  ./a":                    "twice",
		"$  a\n$  ../b":                   "inside the folder",
		"$  a\n$  /b":                     "inside the folder",
		`{"model_type": "llama"}`:         "neither",
		`{"dsseEnvelope": {}}`:            "signature",
		`{"format": "mstore-manifest-2"}`: "reads only",
		`{"format": "mstore-manifest-2", "files": {}}`:                                       "reads only",
		`{"format": "mstore-manifest-1", "scheme": 3, "root": "blake3:1"}`:                   "scheme 3",
		`{"format": "mstore-manifest-1", "scheme": 3}`:                                       "scheme 3",
		`{"format": "mstore-manifest-1", "scheme": 1}`:                                       "no root",
		`{"format": "mstore-manifest-1", "scheme": 1, "root": "$", "root": "%"}`:             "duplicate",
		`{"format": "mstore-manifest-1", "scheme": 1, "root": "$", "files": [{"path":"a"}]}`: "lacks",
		`{"merkle_root": "$", "sha256": "$", "size_bytes": 1, "chunk_size_bytes": 0}`:        "lacks",
		`{"merkle_root": "$", "sha256": "$", "size_bytes": 9999999, "chunk_size_bytes": 1}`:  "over",
	} {
		if _, err := Parse([]byte(sums.Replace(text))); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	dir := modeltest.New(1, 0, 1).Dir(f)
	got := read(f, dir, Needs{Tensors: true, Sidecar: "model.safetensors", ChunkSize: 1000})
	f.Add(must(got.Encode()))
	f.Add(must(got.Sidecar.Encode()))
	f.Add(EncodeSums(got.Files))
	f.Fuzz(func(t *testing.T, data []byte) {
		c, err := Parse(data)
		if err != nil {
			return
		}
		problems, _ := check(t, c, dir)
		if problems == "" && !slices.ContainsFunc(c.Files, func(f File) bool { return f.SHA256 == got.Files[1].SHA256 }) {
			t.Fatalf("passed without the weights' hash: %q", data)
		}
	})
}
