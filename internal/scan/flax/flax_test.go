package flax

import (
	"strings"
	"testing"

	"mstore/internal/testkit/containertest"
)

// everyKind has arrays among values of every other msgpack type.
func everyKind() string {
	kernel, half := containertest.FlaxArray("bfloat16", "aabb", 2, 1), containertest.FlaxArray("uint8", "xy", 2)
	others := "\xdc\x00\x0e\xc0\xc3\xff\x05\xca1234\xcb12345678\xcd12\xd3\xff2345678\xc4\x01b\xd9\x01s\xdb\x00\x00\x00\x01s\xd5\x02ab\xde\x00\x00" + half
	return containertest.FlaxMap(
		"params", containertest.FlaxMap("kernel", kernel),
		"others", others,
		"step", "\xc7\x0e\x03\x93\x90\xa5int32\xc4\x04step",
		"by number", "\x81\x07"+half,
		"unknown", containertest.FlaxArray("int4", "x", 1),
		"large", containertest.FlaxMap("__msgpack_chunked_array__", "\xc3", "shape", containertest.FlaxMap("0", "\x04"), "chunks", containertest.FlaxMap("0", half, "1", half)),
	)
}

func TestRead(t *testing.T) {
	file := everyKind()
	const want = "params.kernel BF16 [2 1] aabb; others.13 U8 [2] xy; step I32 [] step; by number.7 U8 [2] xy; large.chunks.0 U8 [2] xy; large.chunks.1 U8 [2] xy"
	tensors, err := Read(strings.NewReader(file), int64(len(file)))
	if got := containertest.Describe(file, tensors...); err != nil || got != want || !HasMagic([]byte(file)) {
		t.Errorf("got %q and %v", got, err)
	}
	for size := range len(file) {
		if _, err := Read(strings.NewReader(file), int64(size)); err == nil {
			t.Errorf("it is read when cut to %d bytes", size)
		}
	}
}

func TestWhatFlaxNeverWritesIsRefused(t *testing.T) {
	for want, file := range map[string]string{
		"follow":           everyKind() + "x",
		"nest":             strings.Repeat("\x81\xa1a", maxDepth+2),
		"cut short":        "\xdf\xff\xff\xff\xff\xa1a\x01",
		"neither a string": "\x81\xc0\x01",
		"no msgpack value": "\x81\xa1a\xc1",
		"not an array":     "\x81\xa1a\xd4\x01x",
	} {
		if _, err := Read(strings.NewReader(file), int64(len(file))); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	for _, head := range []string{"", "\x81", "\x89PNG\r\n", "\x89HDF\r\n", "\x80\xa1a", "\xde\x00"} {
		if HasMagic([]byte(head)) {
			t.Errorf("%q is taken for flax's", head)
		}
	}
}

func FuzzRead(f *testing.F) {
	containertest.Fuzz(f, func(t *testing.T, file string) {
		HasMagic([]byte(file))
		tensors, _ := Read(strings.NewReader(file), int64(len(file)))
		containertest.WantSound(t, file, tensors...)
	}, everyKind())
}
