package missing

import (
	"bytes"
	"path"
	"regexp"
	"strings"
)

var (
	tensorFlowData = regexp.MustCompile(`^(.+)\.data-[0-9]{5}-of-[0-9]{5}$`)
	// modelConfig matches a key that tells a model's configuration from any other program's.
	modelConfig = regexp.MustCompile(`"(architectures|model_type|peft_type|_diffusers_version)"\s*:`)
)

// tableMagic ends a TensorFlow checkpoint's .index, and no search index of that name.
const tableMagic = "\x57\xfb\x80\x8b\x24\x75\x47\xdb"

// checkPairs finds files that are of no use without another.
func (f *finder) checkPairs() {
	hasData, hasMetadata := map[string]bool{}, map[string]bool{}
	for _, name := range f.Seen {
		if m := tensorFlowData.FindStringSubmatch(name); m != nil {
			hasData[m[1]] = true
		} else if path.Ext(name) == ".metadata" {
			hasMetadata[path.Dir(name)] = true
		}
	}
	for _, file := range f.Files {
		name, dir, ext := file.Path, path.Dir(file.Path), path.Ext(file.Path)
		stem := strings.TrimSuffix(name, ext)
		switch {
		case strings.HasPrefix(path.Base(name), "._"): // macOS keeps a file's attributes under such a name
		case ext == ".distcp" && !hasMetadata[dir]:
			hasMetadata[dir] = true // once is enough
			f.report("%q is missing, and PyTorch cannot load the .distcp files without it", path.Join(dir, ".metadata"))
		case ext == ".index" && !hasData[stem] && file.endsWith(tableMagic):
			f.report("%q has no %q beside it, which would hold the weights", name, path.Base(stem)+".data-*")
		case strings.HasPrefix(ext, ".data-00000-of-") && !f.present[stem+".index"]:
			f.report("%q is missing, and TensorFlow cannot load %q without it", stem+".index", name)
		case ext == ".xml" && !f.present[stem+".bin"] && isOpenVINO(file):
			f.report("%q is missing, which would hold the weights of %q", stem+".bin", name)
		case ext == ".bin" && strings.HasPrefix(path.Base(name), "openvino_") && !f.present[stem+".xml"]:
			f.report("%q is missing, and OpenVINO cannot load %q without it", stem+".xml", name)
		case ext == ".dvc" && path.Base(name) != ext && !f.hasFileOrFolder(stem):
			f.report("%q stands for %q, which is missing: `dvc pull` fetches it", name, stem)
		}
	}
}

func (file File) endsWith(suffix string) bool {
	n := int64(len(suffix))
	return file.Size >= n && string(file.read(file.Size-n, n)) == suffix
}

// isOpenVINO reports whether the file is a network in OpenVINO's XML. One with no Const layer needs no weights.
func isOpenVINO(file File) bool {
	if file.Remote && !strings.Contains(file.Path, "openvino") || !bytes.Contains(file.read(0, 512), []byte("<net ")) {
		return false
	}
	return bytes.Contains(file.read(0, 64<<10), []byte(`type="Const"`))
}

func (f *finder) hasFileOrFolder(name string) bool {
	if f.folders == nil {
		f.folders = map[string]bool{}
		for _, seen := range f.Seen {
			markFolders(f.folders, seen)
		}
	}
	return f.present[name] || f.folders[name]
}

// markFolders marks each folder that the file lies in, up to ".".
func markFolders(marks map[string]bool, name string) {
	for dir := path.Dir(name); !marks[dir]; dir = path.Dir(dir) {
		marks[dir] = true
	}
}

// checkConfigs finds a model's configuration that has no weights beside it, beneath it, or in the folder above.
func (f *finder) checkConfigs() {
	beneath, directly := map[string]bool{}, map[string]bool{}
	mark := func(name string) {
		markFolders(beneath, name)
		directly[path.Dir(name)] = true
	}
	for _, file := range f.Files {
		if file.HasTensors {
			mark(file.Path)
		}
	}
	for _, name := range f.Seen {
		if f.mayHoldWeights(name) {
			mark(name)
		}
	}
	for _, file := range f.Files {
		dir, base := path.Split(file.Path)
		dir = path.Clean(dir)
		if base != "config.json" && base != "adapter_config.json" || beneath[dir] || directly[path.Dir(dir)] {
			continue
		}
		if modelConfig.Match(file.read(0, 1<<20)) {
			f.report("%q describes a model, but there are no weights beside it", file.Path)
		}
	}
}

// mayHoldWeights errs towards yes: any large file may, unless it is a tokenizer, a document or a picture.
func (f *finder) mayHoldWeights(name string) bool {
	switch strings.ToLower(path.Ext(name)) {
	case ".safetensors", ".gguf", ".bin", ".pt", ".pth", ".ckpt", ".distcp", ".onnx", ".h5", ".msgpack", ".npz", ".npy", ".tflite", ".pb", ".keras":
		return path.Base(name) != "training_args.bin"
	case ".json", ".jsonl", ".txt", ".md", ".model", ".tiktoken", ".pdf", ".png", ".jpg", ".jpeg", ".gif", ".mp4":
		return false
	}
	return f.sizes[name] >= 1<<20 && !isStandIn(name)
}
