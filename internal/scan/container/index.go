package container

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"mstore/internal/scan/torch"
	"mstore/safetensors"
)

// index is a JSON shard index or a distributed checkpoint's .metadata.
type index struct {
	shards  []string                // paths in the version, sorted and distinct
	items   map[string][]torch.Item // by shard; nil for a JSON index
	missing []string                // the shards that are not among the inputs
}

func (e *entry) readIndex(r *reader) {
	dir, base := path.Split(e.Path)
	content := io.NewSectionReader(r, 0, e.Size)
	if metadataName.MatchString(base) {
		// Other programs use this name too, so a file that does not parse is ordinary.
		if files, err := torch.ReadMetadata(content, e.Size); err == nil {
			e.index = &index{items: make(map[string][]torch.Item)}
			for name, items := range files {
				e.index.items[dir+name] = items
			}
			e.index.shards = slices.Sorted(maps.Keys(e.index.items))
		}
		return
	}
	parsed, err := safetensors.ReadIndex(content)
	if err != nil {
		if LooksLikeWeights(e.Path) && !e.checkStandIn(r, r.head()) {
			e.damaged(err.Error(), adviceFetch)
		}
		return
	}
	shards := parsed.Shards()
	for i, name := range shards {
		if !path.IsAbs(name) {
			shards[i] = path.Join(dir, name)
		}
	}
	slices.Sort(shards)
	e.index = &index{shards: slices.Compact(shards)}
}

// linkShards ties each file to the first index that lists it.
func linkShards(entries []*entry) {
	byPath := entriesByPath(entries)
	for _, e := range entries {
		if e.index == nil {
			continue
		}
		for _, name := range e.index.shards {
			switch shard := byPath[name]; {
			case shard == nil:
				e.index.missing = append(e.index.missing, name)
			case shard.listedBy == nil:
				shard.listedBy = e
			}
		}
	}
}

// items returns what a .metadata says that the file holds.
func (e *entry) items() []torch.Item {
	if e.listedBy == nil {
		return nil
	}
	return e.listedBy.index.items[e.Path]
}

// isDistcp reports whether the file is part of a distributed checkpoint.
func (e *entry) isDistcp() bool {
	return e.items() != nil || claimsFormat(e.Path, ".distcp")
}

func reportMissingShards(entries []*entry, excluded func(string) bool) {
	if len(entries) == 1 {
		return // an index added on its own makes no claim to be a model
	}
	present := make(map[string]bool) // by modelPath
	for _, e := range entries {
		if len(e.file.Tensors) > 0 {
			present[modelPath(cmp.Or(e.listedBy, e).Path)] = true
		}
	}
	for _, e := range entries {
		if e.index == nil || e.isLeftOver(present) {
			continue
		}
		missing := e.index.missing
		if excluded != nil {
			missing = slices.DeleteFunc(slices.Clone(missing), excluded)
		}
		if len(missing) == 0 {
			continue
		}
		cause := fmt.Sprintf("lists the shard %.300q, which is missing", missing[0])
		if len(missing) > 1 {
			cause = fmt.Sprintf("lists %d shards that are missing, the first being %.300q", len(missing), missing[0])
		}
		// The file's entry stays as it is, since that must not depend on excluded.
		e.damage = &Damage{Path: e.Path, Cause: cause, Advice: "download or copy the missing shards into the folder"}
	}
}

// isLeftOver reports whether a JSON index has none of its shards while its
// folder holds the model in another form. Downloading "*.json" and one of
// several formats leaves such an index, and no loader needs it.
func (e *entry) isLeftOver(present map[string]bool) bool {
	return e.index.items == nil && len(e.index.missing) == len(e.index.shards) && present[modelPath(e.Path)]
}

// modelPath cuts a path at the first dot of its file name, and takes the
// customary names for a whole model as one.
func modelPath(name string) string {
	dir, base := path.Split(name)
	stem, _, _ := strings.Cut(base, ".")
	switch stem {
	case "pytorch_model", "tf_model", "flax_model", "consolidated":
		stem = "model"
	}
	return dir + stem
}
