package torch

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"mstore/internal/scan/pickle"
)

// Item is one saved value, or one rank's piece of a tensor, in a file of a
// distributed checkpoint.
type Item struct {
	// Name is the key in the state_dict. For a piece of a larger tensor, "@"
	// and its position follow: "embed.weight@4096,0".
	Name           string
	Offset, Length int64
}

// ReadDistributed reads a .distcp file: one torch.save archive for each item,
// end to end. An archive that items does not name is called after stem and its
// number in the file.
func ReadDistributed(r io.ReaderAt, size int64, stem string, items []Item) (*File, error) {
	archives, err := findArchives(r, size)
	if err != nil {
		return nil, err
	}
	names := make(map[int64]string, len(items))
	for _, item := range items {
		names[item.Offset] = item.Name
	}
	var b builder
	for i, at := range archives {
		name := names[at.start]
		if name == "" {
			name = stem + "." + strconv.Itoa(i)
		}
		if err := b.addArchive(r, at, name); err != nil {
			return nil, err
		}
	}
	return b.finish(), nil
}

// ReadMetadata reads a distributed checkpoint's .metadata, and returns the
// items by the name of their file.
func ReadMetadata(r io.Reader, size int64) (map[string][]Item, error) {
	p, err := pickle.NewDecoder(r, size).Decode()
	if err != nil {
		return nil, err
	}
	table, ok := field(p.Root, "storage_data").(*pickle.Dict)
	if !ok {
		return nil, errors.New("not a distributed checkpoint's metadata")
	}
	var limits builder
	pieces := make(map[pickle.String]int)
	for _, e := range table.Entries {
		key, _ := field(e.Key, "fqn").(pickle.String)
		file, _ := field(e.Value, "relative_path").(pickle.String)
		position, _ := naturals(field(e.Key, "offset"))
		if err := limits.count(string(key+file), position); err != nil {
			return nil, err
		}
		pieces[key]++
	}
	files := make(map[string][]Item)
	for i, e := range table.Entries {
		key, keyOK := field(e.Key, "fqn").(pickle.String)
		file, fileOK := field(e.Value, "relative_path").(pickle.String)
		offset, offsetOK := natural(field(e.Value, "offset"))
		length, lengthOK := natural(field(e.Value, "length"))
		if !keyOK || !fileOK || !offsetOK || !lengthOK {
			return nil, fmt.Errorf("entry %d of the checkpoint's storage_data is incomplete", i)
		}
		item := Item{Name: string(key), Offset: offset, Length: length}
		position, _ := naturals(field(e.Key, "offset"))
		if pieces[key] > 1 || slices.ContainsFunc(position, func(n uint64) bool { return n > 0 }) {
			item.Name += "@" + commas(position)
		}
		files[string(file)] = append(files[string(file)], item)
	}
	return files, nil
}

// field returns an attribute of a pickled dataclass, or nil. It looks at the
// first few only, so that objects that share a huge state stay cheap.
func field(v pickle.Value, name pickle.String) pickle.Value {
	const maxFields = 16
	if object, ok := v.(*pickle.Object); ok {
		if state, ok := object.State.(*pickle.Dict); ok {
			for _, e := range state.Entries[:min(len(state.Entries), maxFields)] {
				if e.Key == name {
					return e.Value
				}
			}
		}
	}
	return nil
}

func commas(numbers []uint64) string {
	parts := make([]string, len(numbers))
	for i, n := range numbers {
		parts[i] = strconv.FormatUint(n, 10)
	}
	return strings.Join(parts, ",")
}
