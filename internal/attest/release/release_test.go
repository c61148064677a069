package release

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"mstore/internal/attest/manifest"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/parts"
	"mstore/internal/lib/work"
	"mstore/internal/scan"
	"mstore/internal/testkit/modeltest"
	"mstore/merkle"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// version returns a small model with the extra files.
func version(t testing.TB, extra ...string) (manifest.Manifest, []scan.Input) {
	dir := modeltest.New(1, 1, 2).Dir(t)
	for _, name := range extra {
		must(0, os.WriteFile(filepath.Join(dir, name), []byte(name), 0o777))
	}
	l := must(scan.List(t.Context(), dir, scan.ListOptions{}))
	return must(manifest.Scan(t.Context(), l, manifest.Needs{Tensors: true}, scan.Visitor{}, work.Progress(nil).Start("", 0))).Manifest, l.Inputs()
}

func join(dir string) (data []byte) {
	for _, path := range must(filepath.Glob(filepath.Join(dir, "*.tar.part-*"))) {
		data = append(data, must(os.ReadFile(path))...)
	}
	return data
}

func problemsOf(t testing.TB, dir string) (lines string) {
	for _, p := range must(Verify(t.Context(), dir, nil, nil)).Problems {
		lines += p.String() + "\n"
	}
	return lines
}

func TestPartsAlwaysSort(t *testing.T) {
	m, inputs := version(t, strings.Repeat("é", 100))
	whole := t.TempDir()
	size := must(Write(t.Context(), whole, "m", m, inputs, 1<<30, nil))[0].Size
	for split, first := range map[int64]string{size: "m.tar.part-00", size/100 + 1: "m.tar.part-00", (size - 1) / 100: "m.tar.part-000"} {
		dir := t.TempDir()
		assets := must(Write(t.Context(), dir, "m", m, inputs, split, nil))
		if assets[0].Name != first || int64(len(assets)) != (size-1)/split+3 || !bytes.Equal(join(dir), join(whole)) {
			t.Errorf("%d bytes in parts of %d: %d assets from %s", size, split, len(assets), assets[0].Name)
		}
	}
	if _, err := Write(t.Context(), t.TempDir(), "m", m, inputs, 1, nil); !errors.Is(err, fault.ErrUsage) {
		t.Errorf("too many parts: %v", err)
	}
}

func TestHugeFileHasAPlainHeader(t *testing.T) {
	const size = 1 << 40 // beyond ustar
	in := scan.Input{Name: "m/huge", Size: size}
	var header bytes.Buffer
	must(0, tar.NewWriter(&header).WriteHeader(headerOf(in)))
	want := int64(header.Len()) + size + 2*blockSize
	if h := must(tar.NewReader(&header).Next()); !isPlain(h) || h.Size != size || must(sizeOfTar([]scan.Input{in})) != want {
		t.Errorf("read back %+v", h)
	}
}

func TestVersionWithItsOwnChecksums(t *testing.T) {
	m, inputs := version(t, "sha256sums")
	dir := t.TempDir()
	must(Write(t.Context(), dir, "m", m, inputs, 1<<30, nil))
	var names []string
	for _, member := range unpack(join(dir)) {
		names = append(names, member.Name)
	}
	if !slices.Equal(names, []string{"m/RELEASE_MANIFEST.json", "m/SHA256SUMS", "m/files/config.json", "m/files/model.safetensors", "m/files/sha256sums"}) {
		t.Errorf("got %q", names)
	}
}

func TestFailureLeavesOnlyWhatWasThere(t *testing.T) {
	for name, spoil := range map[string]func(dir string, in *scan.Input){
		"unreadable": func(_ string, in *scan.Input) {
			in.Open = func(context.Context) (io.ReadCloser, error) { return nil, errors.New("broken disk") }
		},
		"wrong bytes": func(_ string, in *scan.Input) { in.Open = inMemory("", make([]byte, in.Size)).Open },
		"name taken":  func(dir string, _ *scan.Input) { must(0, os.Link(dir+"/mine", dir+"/SHA256SUMS")) },
	} {
		m, inputs := version(t)
		dir := t.TempDir()
		must(0, os.WriteFile(dir+"/mine", []byte("mine"), 0o666))
		spoil(dir, &inputs[1])
		before := must(modeltest.Sums(dir))
		_, err := Write(t.Context(), dir, "m", m, inputs, 2000, nil)
		if after := must(modeltest.Sums(dir)); err == nil || len(after) != len(before) || after["mine"] != before["mine"] {
			t.Errorf("%s: %v, and left %v", name, err, after)
		}
	}
}

type member struct {
	*tar.Header
	data []byte
}

func unpack(archive []byte) (members []member) {
	r := tar.NewReader(bytes.NewReader(archive))
	for h, err := r.Next(); err == nil; h, err = r.Next() {
		members = append(members, member{h, must(io.ReadAll(r))})
	}
	return members
}

func pack(members ...member) []byte {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, m := range members {
		must(0, w.WriteHeader(m.Header))
		must(w.Write(m.data))
	}
	return must(&archive, w.Close()).Bytes()
}

// reseal puts another tar in a release of one part, with checksums that fit it.
func reseal(dir string, archive []byte) {
	described := must(os.ReadFile(filepath.Join(dir, manifest.ReleaseManifest)))
	sums := sumsOf([]parts.Part{{Name: "m.tar.part-00", SHA256: merkle.Sum(archive)}, {Name: manifest.ReleaseManifest, SHA256: merkle.Sum(described)}})
	must(0, errors.Join(os.WriteFile(dir+"/m.tar.part-00", archive, 0o666), os.WriteFile(dir+"/SHA256SUMS", sums, 0o666)))
}

func TestTarIsHeldToTheManifest(t *testing.T) {
	m, inputs := version(t)
	dir := t.TempDir()
	must(Write(t.Context(), dir, "m", m, inputs, 1<<30, nil))
	sound := join(dir)
	with := func(h tar.Header) []byte { return pack(append(unpack(sound), member{Header: &h})...) }
	flipped := func(i int) []byte {
		members := unpack(sound)
		members[i].data[len(members[i].data)-1] ^= 1
		return pack(members...)
	}
	for want, archive := range map[string][]byte{
		"model.safetensors: layers.0.norm.weight: changed": flipped(3),
		"m/SHA256SUMS: it disagrees":                       flipped(1),
		"model.safetensors: missing":                       pack(unpack(sound)[:3]...),
		"m/RELEASE_MANIFEST.json: missing":                 pack(unpack(sound)[1:]...),
		"more: extra":                                      with(tar.Header{Name: "m/more", Mode: 0o644}),
		".git/config: extra":                               with(tar.Header{Name: "m/.git/config", Mode: 0o644}),
		"m/../x: extra":                                    with(tar.Header{Name: "m/../x", Mode: 0o644}),
		"m/config.json: the tar has it twice":              with(tar.Header{Name: "m/config.json", Mode: 0o644}),
		"m/link: it is not a plain file":                   with(tar.Header{Name: "m/link", Mode: 0o644, Typeflag: tar.TypeSymlink, Linkname: "x"}),
		"follow the end of the tar":                        slices.Concat(sound, sound),
		"do not join":                                      sound[:len(sound)-2000],
	} {
		reseal(dir, archive)
		if !strings.Contains(problemsOf(t, dir), want) {
			t.Errorf("got %q, want %q", problemsOf(t, dir), want)
		}
	}
}

func TestWhatIsNoReleaseIsExplained(t *testing.T) {
	m, inputs := version(t)
	dir, unpacked := t.TempDir(), t.TempDir()
	must(Write(t.Context(), dir, "m", m, inputs, 1<<30, nil))
	for _, member := range unpack(join(dir)) {
		must(0, os.WriteFile(filepath.Join(unpacked, filepath.Base(member.Name)), member.data, 0o666))
	}
	if got := problemsOf(t, unpacked); !strings.Contains(got, "lists no parts") {
		t.Errorf("an unpacked release gives %q", got)
	}
	part := filepath.Join(dir, "m.tar.part-00")
	if _, err := Verify(t.Context(), part, nil, nil); !errors.Is(err, fault.ErrUsage) {
		t.Errorf("verifying a part gives %v", err)
	}
	if err := CheckFree(part, "m"); !errors.Is(err, fault.ErrUsage) {
		t.Errorf("releasing into a file gives %v", err)
	}
	must(0, os.Truncate(filepath.Join(dir, manifest.ReleaseSums), 0))
	if got := problemsOf(t, dir); !strings.Contains(got, "download it again") {
		t.Errorf("empty checksums give %q", got)
	}
}

func FuzzVerify(f *testing.F) {
	m, inputs := version(f)
	dir := f.TempDir()
	must(Write(f.Context(), dir, "m", m, inputs, 1<<30, nil))
	sound := unpack(join(dir))
	f.Add(join(dir))
	f.Fuzz(func(t *testing.T, archive []byte) {
		reseal(dir, archive)
		if checked, err := Verify(t.Context(), dir, nil, nil); err == nil && len(checked.Problems) == 0 && len(unpack(archive)) != len(sound) {
			t.Fatal("another tar passed")
		}
	})
}
