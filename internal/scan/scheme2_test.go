package scan

import (
	"cmp"
	"testing"

	"mstore/internal/lib/work"
	ct "mstore/internal/testkit/containertest"
	"mstore/merkle"
)

// The roots of scheme 1 are those that the first release gives.
func TestFrozenRootsOfScheme2(t *testing.T) {
	const data = "abcdefgh"
	var digest merkle.ID
	for name, c := range map[string]struct {
		files
		roots [2]string
	}{
		"npy": {files{"w.npy": ct.NPY(data)}, [2]string{
			"17f3a812386273702300d14eabc7e462d159fe5259a4795c4f873e8936c6b82d",
			"88376f2815496fab553b31bb94143fbf7b83c00aa0e68b2062c582f77a23b218",
		}},
		"npz": {files{"m.npz": ct.NPZ("w.npy", ct.NPY(data))}, [2]string{
			"bbbf5ec0e8acbeb6bde23787606355df4697a0637b00f513db2060e7660ae65c",
			"b5917bcea84b651a052d792a9ce38d4613f7059c984e92efdd3e225e208487ce",
		}},
		"onnx": {files{"m.onnx": ct.ONNX(ct.Inline("w", data))}, [2]string{
			"07460cc227676a512ec6350ade404fb4014d78c79747e5914aa29fd430bfe674",
			"5eab862904b3cd177444954b6185c5376104a747ac23d6abda19ce2ca2f351f9",
		}},
		"external": {files{"m.onnx": ct.ONNX(ct.External("w", "m.data", 1, 8)), "m.data": "-" + data}, [2]string{
			"c5170b497bac03a8095f724bf5314e16dcd5a6e3f070900cb5b1d02f12e16f98",
			"9e26be3bf7e02ec8337e7e5c0f98c2ab03b04d1b79e77652eedddd6e09023e50",
		}},
		"flax": {files{"m.msgpack": ct.FlaxMap("w", ct.FlaxArray("float32", data, 2))}, [2]string{
			"470d3f3b9a999939e71355f759bd8b0fae1f70925c72c5426ca330eab69387e3",
			"acce46e07978e5b36e3a41d31798ecabd81e70ccf964c770e0ce1e145908961d",
		}},
		"tar": {files{"m.tar": ct.Tar("m.safetensors", ct.Safetensors("w", data))}, [2]string{
			"2d91bc0d5ddba4aa44ade95124c7564be3f8667cc14f061d4f355d984127d40b",
			"7f637ac3eb8e9173718fcfe9106adab4dc5c9e581997bf1334ee8faf5a3c25bb",
		}},
		"trailer": {files{"m.safetensors": ct.Safetensors("w", data) + "trailer"}, [2]string{
			"58a5b7c63d2e9759ba37a6dd695c090ac1a6d075d06bb40c488f8bb33ff976cf",
			"ad7c7aaac23da8819542a597029621caf0a367bddb238daa6251a1fc16b4bdcd",
		}},
	} {
		dir := c.write(t)
		l, err := List(t.Context(), dir, ListOptions{AllowDamaged: true})
		if err != nil {
			t.Fatal(err)
		}
		for i, want := range c.roots {
			scanned, err := l.InScheme(i+1).Scan(t.Context(), Visitor{}, new(work.Meter))
			if err != nil {
				t.Fatal(err)
			}
			if scanned.Root.String() != want || scanned.Scheme != i+1 {
				t.Errorf("%s in scheme %d: got %s", name, i+1, scanned.Root)
			}
			for _, set := range scanned.Sets {
				digest = cmp.Or(digest, set.Digest)
				if set.Digest != digest {
					t.Errorf("%s has other weights than the rest", name)
				}
			}
		}
	}
}

// This is in docs/tree.md.
func TestScheme2Vector(t *testing.T) {
	l, err := List(t.Context(), files{"m.safetensors": tinyWeights + "x"}.write(t), ListOptions{AllowDamaged: true})
	if err != nil {
		t.Fatal(err)
	}
	scanned, err := l.Scan(t.Context(), Visitor{}, new(work.Meter))
	if err != nil {
		t.Fatal(err)
	}
	if got := scanned.Root.String(); got != "9a1f1cf33f820f459280499f2527cd1582eabee51a7449cd08ed1f48e3b43b4e" {
		t.Errorf("the root is %s", got)
	}
}
