package containertest

import (
	"archive/zip"
	"slices"
	"strings"
)

func pickled(s string) string { return "\x8d" + le(len(s), 8) + s }

func pickledInt(n int) string { return "\x8a\x08" + le(n, 8) }

// TorchVector returns what torch.save writes for one vector of BF16.
func TorchVector(data string) string {
	count := pickledInt(len(data) / 2)
	storage := "(" + pickled("storage") + "ctorch\nBFloat16Storage\n" + pickled("0") + "N" + count + "tQ"
	tensor := "ctorch._utils\n_rebuild_tensor_v2\n(" + storage + "K\x00" + count + "\x85K\x01\x85tR."
	var out strings.Builder
	z := zip.NewWriter(&out)
	for pair := range slices.Chunk([]string{"a/data.pkl", tensor, "a/data/0", data, "a/version", "3"}, 2) {
		w, _ := z.CreateHeader(&zip.FileHeader{Name: pair[0], Method: zip.Store}) // a Builder never fails
		_, _ = w.Write([]byte(pair[1]))
	}
	_ = z.Close()
	return out.String()
}

// An Item is one value of a distributed checkpoint.
type Item struct{ Name, File, Content string }

// Distributed returns the files of a distributed checkpoint with these items, .metadata among them.
func Distributed(items ...Item) map[string]string {
	object := func(fields ...string) string {
		s := "cm\nC\n)\x81}("
		for pair := range slices.Chunk(fields, 2) {
			s += pickled(pair[0]) + pair[1]
		}
		return s + "ub"
	}
	files, table := map[string]string{}, "}"
	for _, item := range items {
		place := object("relative_path", pickled(item.File), "offset", pickledInt(len(files[item.File])), "length", pickledInt(len(item.Content)))
		table += object("fqn", pickled(item.Name)) + place + "s"
		files[item.File] += item.Content
	}
	files[".metadata"] = object("storage_data", table) + "."
	return files
}
