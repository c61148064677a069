package container

import (
	"cmp"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"mstore/internal/scan/torch"
)

// maxMissingKept bounds the names of missing shards that an index keeps for messages.
const maxMissingKept = 100

// index is a JSON shard index or a distributed checkpoint's .metadata.
type index struct {
	shards  []string                // the inputs that it lists, sorted and distinct
	items   map[string][]torch.Item // by shard; nil for a JSON index
	entries int                     // in a JSON index's weight_map

	missing     int      // how many of its shards are neither inputs nor left out on purpose
	someMissing []string // the first of those
}

// A lookup says what has become of a path that an index lists.
type lookup struct {
	inputs   map[string]*entry
	excluded func(path string) bool
}

// addShards sorts the paths that x lists into those that are there and those that are missing.
func (x *index) addShards(paths []string, in lookup) {
	slices.Sort(paths)
	for _, name := range slices.Compact(paths) {
		switch {
		case in.inputs[name] != nil:
			x.shards = append(x.shards, in.inputs[name].Path)
		case !in.excluded(name):
			x.missing++
			if x.missing <= maxMissingKept {
				x.someMissing = append(x.someMissing, fmt.Sprintf("%.300s", name))
			}
		}
	}
}

func (e *entry) readIndex(r *reader, in lookup) {
	dir, base := path.Split(e.Path)
	if metadataName.MatchString(base) {
		e.readMetadata(r, in)
		return
	}
	shards, entries, err := listShards(r, dir, in.inputs)
	if err != nil {
		if LooksLikeWeights(e.Path) && !e.checkStandIn(r, r.head()) {
			e.damaged(err.Error(), adviceFetch)
		}
		return
	}
	e.index = &index{entries: entries}
	e.index.addShards(shards, in)
}

func (e *entry) readMetadata(r *reader, in lookup) {
	files, err := torch.ReadMetadata(io.NewSectionReader(r, 0, e.Size), e.Size)
	if err != nil {
		return // other programs use this name too, so a file that does not parse is ordinary
	}
	dir, _ := path.Split(e.Path)
	e.index = &index{items: make(map[string][]torch.Item)}
	var shards []string
	for name, items := range files {
		shards = append(shards, dir+name)
		if in.inputs[dir+name] != nil {
			e.index.items[dir+name] = items
		}
	}
	e.index.addShards(shards, in)
}

// linkShards ties each file to the first index that lists it.
func linkShards(entries []*entry, byPath map[string]*entry) {
	for _, e := range entries {
		if e.index == nil {
			continue
		}
		for _, name := range e.index.shards {
			byPath[name].listedBy = cmp.Or(byPath[name].listedBy, e)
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

func reportMissingShards(entries []*entry) {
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
		if e.index == nil || e.index.missing == 0 || e.isLeftOver(present) {
			continue
		}
		first := e.index.someMissing[0]
		cause := fmt.Sprintf("lists the shard %q, which is missing", first)
		switch {
		case e.index.missing >= maxAbsentShards:
			cause = fmt.Sprintf("lists at least %d shards that are missing, such as %q", e.index.missing, first)
		case e.index.missing > 1:
			cause = fmt.Sprintf("lists %d shards that are missing, the first being %q", e.index.missing, first)
		}
		// The file's entry stays as it is, since that must not depend on excluded.
		e.damage = &Damage{Path: e.Path, Cause: cause, Advice: "download or copy the missing shards into the folder"}
	}
}

// isLeftOver reports whether a JSON index has none of its shards while its
// folder holds the model in another form. Downloading "*.json" and one of
// several formats leaves such an index, and no loader needs it.
func (e *entry) isLeftOver(present map[string]bool) bool {
	return e.index.items == nil && len(e.index.shards) == 0 && present[modelPath(e.Path)]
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
