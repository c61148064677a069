package container

import (
	"strings"
	"testing"
)

func TestPlainWeightsAreNamed(t *testing.T) {
	filler := strings.Repeat("x", minNoted)
	tar := func(member string) string { return member + zeros(257-len(member)) + "ustar" + filler }
	for name, c := range map[string]struct{ data, want string }{
		"llama.nemo":                    {tar("./"), "a tar archive"},
		"run.tar":                       {tar("rank0.safetensors"), "unpack it"},
		"model.tar.gz":                  {"\x1f\x8b\x08" + filler, "compressed"},
		"a.safetensors.zst":             {"\x28\xb5\x2f\xfd" + filler, "compressed"},
		"tf_model.h5":                   {"\x89HDF\r\n\x1a\n", "HDF5"},
		"a.npz":                         {zipOf(t, 0, "w.npy", filler), "NumPy"},
		"a.msgpack":                     {filler, "safetensors"},
		"model.onnx_data":               {filler, "exported"},
		"variables.data-00000-of-00001": {filler, "TensorFlow"},
		"annexed.bin":                   {"/annex/objects/SHA256E-s1--00.bin\n", "git annex get"},
		"model.pt":                      {"# xet version 0\nfilesize = 1\n", "Xet pointer"},
		"photos.tar":                    {tar("1.jpg"), ""},
		"train.jsonl.gz":                {"\x1f\x8b\x08" + filler, ""},
		"tokenizer.model":               {filler, ""},
		"small.npz":                     {zipOf(t, 0, "w.npy", "x"), ""},
	} {
		report := folder{name: c.data}.inspect(t, nil)
		note := report.Files[0].Note
		if !strings.Contains(note, c.want) || c.want == "" && note != "" || report.Damage != nil {
			t.Errorf("%s: the note is %q, want %q; damage: %v", name, note, c.want, report.Damage)
		}
	}
}
