package catalog

import (
	"fmt"
	"slices"

	"mstore/merkle"
)

// MovedBackNote tells a user that a model's latest has left the version with this root
// and these tags for an older one, and how to undo that.
func MovedBackNote(name string, root merkle.ID, tags []string) string {
	lasting := slices.DeleteFunc(slices.Clone(tags), func(tag string) bool { return tag == Latest })
	newer := RefAmong(name, root, lasting)
	return fmt.Sprintf("%s:latest moved back from %s to an older version; `mstore tag %s %s:latest` undoes that", name, newer, newer, name)
}
