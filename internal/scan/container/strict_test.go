package container

import (
	"archive/zip"
	"fmt"
	"strings"
	"testing"
)

func TestStrict(t *testing.T) {
	const one, two, index = "m-00001-of-00002.safetensors", "m-00002-of-00002.safetensors", "m.safetensors.index.json"
	lone := func(header, data string) folder { return folder{"m.safetensors": withHeader(header, data)} }
	for name, c := range map[string]struct {
		files folder
		want  string // in the flaws, each written as path|tensor|cause
	}{
		"sound safetensors":  {folder{"m.safetensors": safe("a", "b"), "README.md": "text"}, ""},
		"sound shards":       {folder{one: safe("t0"), two: safe("t1"), index: indexOf(one, two)}, ""},
		"two models":         {folder{"a.safetensors": safe("w"), "b.safetensors": safe("w")}, ""},
		"sound others":       {folder{"m.gguf": ggufOf("w"), "a.pt": torchOf(t, zip.Store, "w"), "b.pt": legacyOf("w")}, ""},
		"repeated name":      {lone(`{"w":["U8",[1],[0,1]],"w":["I8",[1],[0,1]]}`, "x"), "m.safetensors|w|the header gives this name more"},
		"unknown dtype":      {lone(`{"w":["F7",[1],[0,1]]}`, "x"), `|w|the dtype "F7" is unknown`},
		"size against shape": {lone(`{"w":["F32",[1],[0,2]]}`, "xx"), "m.safetensors||"},
		"gap":                {lone(`{"v":["U8",[1],[0,1]],"w":["U8",[1],[2,3]]}`, "xxx"), "m.safetensors||"},
		"trailing bytes":     {folder{"m.safetensors": safe("w") + "x"}, "m.safetensors||"},
		"trailing in a .bin": {folder{"model.bin": safe("w") + "x"}, "model.bin||"},
		"trailing GGUF":      {folder{"m.gguf": ggufOf("w") + zeros(32)}, "m.gguf|w|32 bytes"},
		"trailing zip":       {folder{"m.pt": torchOf(t, zip.Store, "w") + "xyz"}, "m.pt||3 bytes follow"},
		"trailing legacy":    {folder{"m.pt": legacyOf("w") + "xyz"}, "m.pt||3 bytes follow"},
		"unreadable format":  {folder{"m.onnx": "protobuf"}, "m.onnx||its tensors cannot be checked"},
		"name in two shards": {folder{one: safe("w"), two: safe("w")}, two + "|w|the shard"},
		"index lacks one":    {folder{one: safe("t0", "x"), two: safe("t1"), index: indexOf(one, two)}, index + "|x|it is in"},
		"index has too many": {folder{one: safe("t0"), two: safe("t1"), index: indexOf(one, two, two)}, index + "|t2|the index places it"},
		"index swaps shards": {folder{one: safe("t0"), two: safe("t1"), index: indexOf(two, one)}, index + "|t0|it is in"},
		"index omits shard":  {folder{one: safe("t0"), two: safe("t1"), index: indexOf(one)}, index + "|t1|it is in"},
		"missing shard":      {folder{one: safe("t0"), index: indexOf(one, two)}, index + "||lists the shard"},
		"left-over index":    {folder{"m.safetensors": safe("t0"), index: indexOf(one)}, index + "||lists the shard"},
		"index repeats":      {folder{one: safe("w"), index: fmt.Sprintf(`{"weight_map":{"w":%q,"w":%[1]q}}`, one)}, "|w|the index gives this name more"},
	} {
		flaws, err := Strict(t.Context(), c.files.inputs(), nil)
		var got string
		for _, f := range flaws {
			got += f.Path + "|" + f.Tensor + "|" + f.Cause + "\n"
		}
		if err != nil || !strings.Contains(got, c.want) || c.want == "" && got != "" {
			t.Errorf("%s: got %q and %v, want %q", name, got, err, c.want)
		}
	}
	filtered := folder{one: safe("t0"), index: indexOf(one, two)}
	if flaws, err := Strict(t.Context(), filtered.inputs(), func(path string) bool { return path == two }); len(flaws) > 0 || err != nil {
		t.Errorf("a shard that was left out on purpose: %v, %v", flaws, err)
	}
}
