package npy

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"

	"mstore/internal/testkit/containertest"
)

func npyOf(descr, fortran, shape, data string) string {
	return containertest.NPYWith(fmt.Sprintf("{'descr': %s, 'fortran_order': %s, 'shape': %s, }", descr, fortran, shape), data)
}

func TestRead(t *testing.T) {
	const terse = `{"descr":"|b1","fortran_order":False,"shape":(2L,1L)}`
	for file, want := range map[string]string{
		npyOf("'<f2'", "False", "(2, 3)", "aabbccddeeff"):         " F16 [2 3] aabbccddeeff",
		npyOf("'<f2'", "True", "(2, 3)", "aabbccddeeff"):          " F16 [3 2] aabbccddeeff",
		npyOf("'>i4'", "False", "()", "abcd"):                     " I32_BE [] abcd",
		npyOf("'>u1'", "False", "(1,)", "a and more"):             " U8 [1] a",
		npyOf("'<V2'", "False", "(1,)", "ab"):                     " BF16 [1] ab",
		npyOf("'|V2'", "False", "(0, 5)", ""):                     " BF16 [0 5] ",
		"\x93NUMPY\x03\x00\x35\x00\x00\x00" + terse + "ab":        " BOOL [2 1] ab",
		"\x93NUMPY\x04\x00\x35\x00\x00\x00" + terse + "ab":        "",
		"\x93NUMPY\x02\x00\xff\xff\xff\xff" + terse + "ab":        "",
		npyOf("'|O'", "False", "(1,)", "a pickle"):                "",
		npyOf("[('a', '<f4')]", "False", "(1,)", "abcd"):          "",
		npyOf("'<U1'", "False", "(1,)", "abcd"):                   "",
		npyOf("'<f4'", "False", "(2,)", "abcd"):                   "",
		npyOf("'<f4'", "False", "(-1,)", "abcd"):                  "",
		npyOf("'<f4'", "False", "(4611686018427387905,)", "abcd"): "",
	} {
		got, err := Read(strings.NewReader(file), int64(len(file)))
		if (err != nil) != (want == "") || err == nil && containertest.Describe(file, got) != want {
			t.Errorf("%q: got %+v and %v, want %q", file, got, err, want)
		}
	}
}

// streamed is a zip whose writer could not seek.
func streamed(t testing.TB, method uint16, names ...string) string {
	var buf bytes.Buffer
	z := zip.NewWriter(&buf)
	for _, name := range names {
		w, err := z.CreateHeader(&zip.FileHeader{Name: name, Method: method})
		if err == nil {
			_, err = w.Write([]byte(containertest.NPY("abcd")))
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	if err := z.Close(); err != nil {
		t.Fatal(err)
	}
	return buf.String()
}

func TestReadArchive(t *testing.T) {
	one := containertest.NPY("abcd")
	sized := containertest.NPZ("a/w.npy", one, "config.npy", npyOf("'|O'", "False", "()", "pickle"), "notes", "x", "a/w.npy", one)
	for _, file := range []string{sized, streamed(t, zip.Store, "a/w.npy", "a/w.npy")} {
		got, err := ReadArchive(strings.NewReader(file), int64(len(file)))
		if err != nil || !HasArchiveMagic([]byte(file)) || containertest.Describe(file, got.Tensors...) != "a/w F32 [1] abcd; a/w~2 F32 [1] abcd" {
			t.Errorf("got %+v and %v", got, err)
		}
		for size := range strings.Index(file, directoryMagic) {
			if got, err := ReadArchive(strings.NewReader(file), int64(size)); err == nil {
				t.Fatalf("cut to %d bytes: got %+v", size, got)
			}
		}
	}
	deflated := streamed(t, zip.Deflate, "w.npy")
	if _, err := ReadArchive(strings.NewReader(deflated), int64(len(deflated))); !errors.Is(err, ErrCompressed) {
		t.Errorf("a compressed archive gave %v", err)
	}
}

func FuzzRead(f *testing.F) {
	one := npyOf("'>f2'", "True", "(2, 1)", "abcd")
	containertest.Fuzz(f, func(t *testing.T, file string) {
		if got, err := Read(strings.NewReader(file), int64(len(file))); err == nil {
			containertest.WantSound(t, file, got)
		}
		got, _ := ReadArchive(strings.NewReader(file), int64(len(file)))
		containertest.WantSound(t, file, got.Tensors...)
	}, one, containertest.NPZ("a.npy", one, "b.npy", one), streamed(f, zip.Store, "a.npy", "b.npy"))
}
