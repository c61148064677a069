package container

import (
	"bytes"
	"errors"
	"fmt"
	"path"
	"regexp"
	"strings"

	"mstore/internal/scan/npy"
	"mstore/internal/scan/tarball"
)

// minNoted is the size from which a file is worth advice on how to save it.
const minNoted = 256 << 10

const (
	unknownFormat    = "not in a format whose tensors mstore can find"
	saveAsTensors    = "save the weights as safetensors"
	unpackFirst      = "unpack it, and add the files in it"
	saveUncompressed = "save it with numpy.savez, not savez_compressed"
	maxPointerSize   = 1024
)

// modelWords matches the names of files that are likelier to hold weights than a data set.
var modelWords = regexp.MustCompile(`model|weight|checkpoint|ckpt|param|state|epoch|step|lora|adapter|\.(safetensors|gguf|pth?|onnx|nemo)\b`)

// plainNote says what a file in no format that we read seems to be, if that is weights.
func (e *entry) plainNote(head []byte) string {
	base := lowerBase(e.Path)
	what, advice := describePlain(base, head)
	switch {
	case what != "" && (e.expectsWeights() || e.Size >= minNoted && suggestsWeights(base, head)):
		return what + " is " + unknownFormat + ", so it gets no deltas: " + advice
	case e.expectsWeights():
		return unknownFormat
	}
	return ""
}

// suggestsWeights looks at the file's name, and at that of the first member of an archive.
func suggestsWeights(base string, head []byte) bool {
	switch path.Ext(base) {
	case ".keras", ".mar", ".tflite", ".onnx_data", ".msgpack", ".h5", ".npz":
		return true
	}
	if tarball.HasMagic(head) && modelWords.Match(head[:100]) {
		return true
	}
	return modelWords.MatchString(base) || strings.HasPrefix(base, "variables.data-")
}

// describePlain recognises the formats in which weights are often saved, by magic number or else by name.
func describePlain(base string, head []byte) (what, advice string) {
	starts := func(magic string) bool { return bytes.HasPrefix(head, []byte(magic)) }
	ext := path.Ext(base)
	switch {
	case tarball.HasMagic(head):
		return "a tar archive", unpackFirst
	case starts("\x1f\x8b\x08"), starts("\x28\xb5\x2f\xfd"), starts("\xfd7zXZ\x00"), starts("BZh"), starts("\x04\x22\x4d\x18"), starts("7z\xbc\xaf\x27\x1c"):
		return "a compressed file", unpackFirst
	case starts("\x89HDF\r\n\x1a\n"):
		return "an HDF5 file", saveAsTensors
	case starts("\x93NUMPY"), ext == ".npz":
		return "a NumPy file", saveAsTensors
	case ext == ".keras":
		return "a Keras archive", saveAsTensors
	case starts("PK\x03\x04") && ext != ".pt" && ext != ".pth":
		return "a zip archive", unpackFirst
	case ext == ".msgpack":
		return "a msgpack file that flax did not write", saveAsTensors
	case ext == ".onnx_data", strings.HasSuffix(base, ".onnx.data"):
		return "the data of an exported model, taken alone,", "add it together with the .onnx file that describes it"
	case ext == ".tflite":
		return "an exported model", "keep each step as safetensors, and export only those that you deploy"
	case strings.HasPrefix(ext, ".data-") && shardSuffix.MatchString(ext):
		return "a TensorFlow checkpoint", saveAsTensors
	case ext == ".pkl", ext == ".pickle", ext == ".joblib", ext == ".pdparams":
		return "a pickle", saveAsTensors
	}
	return "", ""
}

// explainUnparsed says why scheme 2 leaves a file as plain bytes, if it is worth a note at all.
func (e *entry) explainUnparsed(err error) {
	if e.file.Note == "" {
		return
	}
	what, advice := "", saveAsTensors
	switch e.scheme2Format {
	case formatSafetensors:
		return
	case formatTar:
		what, advice = "a tar archive", unpackFirst
	case formatNPY, formatNPZ:
		what = "a NumPy file"
	case formatONNX:
		if len(e.external) > 0 {
			e.plain("it is an ONNX model whose weights are in other files, and none of those can be used")
		}
		if errors.Is(err, errNoTensors) {
			return
		}
		what = "an ONNX model"
	case formatFlax:
		what = "a msgpack file"
	}
	if errors.Is(err, npy.ErrCompressed) {
		advice = saveUncompressed
	}
	e.plain(fmt.Sprintf("it starts like %s, but %v, so it gets no deltas: %s", what, err, advice))
}

// pointerNote describes the text that git-annex or Xet leaves in place of a file, or returns "".
func pointerNote(head []byte, size int64) string {
	switch {
	case size >= maxPointerSize:
	case bytes.HasPrefix(head, []byte("/annex/objects/")), bytes.HasPrefix(bytes.TrimLeft(head, "./"), []byte("git/annex/objects/")):
		return "a git-annex pointer, not the file that it stands for; `git annex get` fetches that"
	case bytes.HasPrefix(head, []byte("# xet version")):
		return "a Xet pointer, not the file that it stands for"
	}
	return ""
}
