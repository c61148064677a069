package torch

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"strings"
	"testing"
)

// These functions each return the pickle opcodes that push one value.

func str(s string) string {
	return "X" + string(binary.LittleEndian.AppendUint32(nil, uint32(len(s)))) + s
}

func num(n int) string { return "\x8a\x08" + string(binary.LittleEndian.AppendUint64(nil, uint64(n))) }

func nums(ns ...int) string {
	var items []string
	for _, n := range ns {
		items = append(items, num(n))
	}
	return tuple(items...)
}

func global(module, name string) string     { return "c" + module + "\n" + name + "\n" }
func tuple(items ...string) string          { return "(" + strings.Join(items, "") + "t" }
func call(fn string, args ...string) string { return fn + tuple(args...) + "R" }
func utils(name string) string              { return global("torch._utils", name) }

// dict takes plain string keys and pickled values in turn.
func dict(pairs ...string) string {
	s := "}("
	for i := 0; i < len(pairs); i += 2 {
		s += str(pairs[i]) + pairs[i+1]
	}
	return s + "u"
}

func object(fields ...string) string { return global("m", "C") + ")\x81" + dict(fields...) + "b" }

func ref(class, key string, count int) string {
	return tuple(str("storage"), global("torch", class+"Storage"), str(key), str("cpu"), num(count)) + "Q"
}

func strided(storage string, offset int, shape, strides string) string {
	return call(utils("_rebuild_tensor_v2"), storage, num(offset), shape, strides, "\x89", "}")
}

func vector(storage string, offset, n int) string { return strided(storage, offset, nums(n), nums(1)) }

func typed(storage, dtype string, n int) string {
	return call(utils("_rebuild_tensor_v3"), storage, num(0), nums(n), nums(1), "\x89", "}", global("torch", dtype))
}

// zipOf takes entry names and contents in turn. It writes zero CRCs, and marks
// an entry as deflated if its name ends in "!".
func zipOf(t testing.TB, pairs ...string) []byte {
	t.Helper()
	var buf bytes.Buffer
	z := zip.NewWriter(&buf)
	for i := 0; i < len(pairs); i += 2 {
		name, deflated := strings.CutSuffix(pairs[i], "!")
		size := uint64(len(pairs[i+1]))
		header := &zip.FileHeader{Name: "archive/" + name, CompressedSize64: size, UncompressedSize64: size}
		if deflated {
			header.Method = zip.Deflate
		}
		w, err := z.CreateRaw(header)
		if err == nil {
			_, err = w.Write([]byte(pairs[i+1]))
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	if err := z.Close(); err != nil {
		t.Fatal(err)
	}
	return buf.Bytes()
}

func saved(t testing.TB, root string, entries ...string) []byte {
	t.Helper()
	return zipOf(t, append([]string{"data.pkl", "\x80\x02" + root + ".", "version", "3\n"}, entries...)...)
}

// savedLegacy writes the storages "0" and "1", of 16-bit elements, in reverse.
func savedLegacy(root, first, second string) []byte {
	b := []byte("\x80\x02" + legacyMagic + num(1001) + ".}." + root + "." + tuple(str("1"), str("0")) + ".")
	for _, data := range []string{second, first} {
		b = append(binary.LittleEndian.AppendUint64(b, uint64(len(data)/2)), data...)
	}
	return b
}

// writeBigArchive writes a storage "0" of so many zeros, a mebibyte at a time,
// and then a storage "1" that holds "bb".
func writeBigArchive(t *testing.T, to io.Writer, root string, zeros uint64) {
	t.Helper()
	z := zip.NewWriter(to)
	add := func(name string, block []byte, count uint64) {
		size := count * uint64(len(block))
		w, err := z.CreateRaw(&zip.FileHeader{Name: "archive/" + name, CompressedSize64: size, UncompressedSize64: size})
		for err = errors.Join(err, z.Flush()); count > 0 && err == nil; count-- {
			_, err = w.Write(block)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	add("data.pkl", []byte(root+"."), 1)
	add("data/0", make([]byte, 1<<20), zeros>>20)
	add("data/1", []byte("bb"), 1)
	add("version", []byte("3"), 1)
	if err := z.Close(); err != nil {
		t.Fatal(err)
	}
}
