package container

import (
	"path"
	"regexp"
	"strings"
)

var (
	// shardSuffix matches the "-00001-of-00003" in a file name.
	shardSuffix = regexp.MustCompile(`[-_.]([0-9]+)-of-[0-9]+`)
	// indexName matches NAME.index.json and NAME.index.VARIANT.json.
	indexName = regexp.MustCompile(`(?s)^(.+)\.index(\.[^.]+)?\.json$`)
	// metadataName matches a distributed checkpoint's index, or one rank's.
	metadataName = regexp.MustCompile(`^(__[0-9]+)?\.metadata$`)
	// weightsExtension matches the extension of the weights inside an index's name.
	weightsExtension = regexp.MustCompile(`\.(safetensors|bin|pt|pth|h5|msgpack)(\.|$)`)
	// trainerState matches the small files that trainers save beside weights.
	trainerState = regexp.MustCompile(`^(training_args|rng_state|random_states|scheduler|scaler)([-_.]|$)`)
	extension    = regexp.MustCompile(`\.[A-Za-z]+$`)
)

// LooksLikeWeights reports from its name alone whether a loader might pick this
// file up as weights or as a shard index.
func LooksLikeWeights(name string) bool {
	base := lowerBase(name)
	if strings.HasPrefix(base, "._") { // macOS keeps a file's attributes under such a name
		return false
	}
	switch path.Ext(base) {
	case ".safetensors", ".gguf", ".distcp", ".onnx":
		return true
	case ".pt", ".pth", ".ckpt":
		return !trainerState.MatchString(base)
	case ".bin", ".h5", ".msgpack":
		return strings.Contains(base, "model") || strings.HasPrefix(base, "optimizer") || shardSuffix.MatchString(base)
	case ".json":
		m := indexName.FindStringSubmatch(base)
		return m != nil && weightsExtension.MatchString(m[1])
	}
	return false
}

// lowerBase folds only ASCII, so that no Unicode table can change the result.
func lowerBase(name string) string {
	base := []byte(path.Base(name))
	for i, c := range base {
		if 'A' <= c && c <= 'Z' {
			base[i] = c - 'A' + 'a'
		}
	}
	return string(base)
}

// claimsFormat reports whether a file is named as weights with the extension ext.
func claimsFormat(name, ext string) bool {
	return path.Ext(lowerBase(name)) == ext && LooksLikeWeights(name)
}

func namedLikeIndex(name string) bool {
	_, base := path.Split(name)
	return metadataName.MatchString(base) || indexName.MatchString(base)
}

// withoutExtension drops a last dot and the letters after it, unless nothing of
// the file's name would be left. "llama-3.1" and "model.fp16" have no extension.
func withoutExtension(name string) string {
	dir, base := path.Split(name)
	at := extension.FindStringIndex(base)
	if at != nil && at[0] > 0 {
		base = base[:at[0]]
	}
	return dir + base
}

// splitShard returns a shard's path without the shard suffix, and with "*" for
// the shard's number, which is the same for all shards of a model.
func splitShard(name string) (whole, pattern string, ok bool) {
	dir, base := path.Split(name)
	matches := shardSuffix.FindAllStringSubmatchIndex(base, -1)
	if matches == nil {
		return "", "", false
	}
	m := matches[len(matches)-1]
	return dir + base[:m[0]] + base[m[1]:], dir + base[:m[2]] + "*" + base[m[3]:], true
}

// indexSetName returns the name that the shards of a JSON index would have as
// one file: "model.fp16" for model.safetensors.index.fp16.json.
func indexSetName(name string) string {
	dir, base := path.Split(name)
	m := indexName.FindStringSubmatch(base)
	stem := m[1]
	at := weightsExtension.FindStringSubmatchIndex(stem)
	if at != nil && at[0] > 0 {
		stem = stem[:at[0]] + stem[at[3]:]
	}
	return dir + stem + m[2]
}
