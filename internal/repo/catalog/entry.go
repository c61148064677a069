package catalog

import (
	"slices"
	"time"

	"mstore/merkle"
)

// An Op is what a log entry does.
type Op string

// The operations of format 1.
const (
	OpAdd    Op = "add"    // make Root the newest version, with Record and Tags
	OpTag    Op = "tag"    // point Tags at Root
	OpRemove Op = "remove" // remove Tags, and the versions in Roots with all of theirs
	OpFence  Op = "fence"  // refuse any later entry under Claim, which gc is about to drop
	OpLost   Op = "lost"   // do nothing: in place of an entry that could not be repaired, or to end a repair
)

// The edits, which take format 2. All are applied alike, and differ only in what they tell a reader of
// the log. Each does what OpRemove does, lists Versions, sets Point, and then changes the protections.
const (
	OpPrune     Op = "prune"
	OpSlim      Op = "slim"
	OpLabel     Op = "label"
	OpProtect   Op = "protect"
	OpUnprotect Op = "unprotect"
	OpUndo      Op = "undo"     // of the entry Undoes
	OpMoveIn    Op = "move-in"  // from the model Other, whose log then had OtherEntries
	OpMoveOut   Op = "move-out" // to the model Other
	OpMirror    Op = "mirror"   // make the model what it is in another store
	OpRepair    Op = "repair"   // list again what a lost edit had listed
)

// IsEdit reports whether op is one of the edits.
func (op Op) IsEdit() bool {
	return slices.Contains([]Op{OpPrune, OpSlim, OpLabel, OpProtect, OpUnprotect, OpUndo, OpMoveIn, OpMoveOut, OpMirror, OpRepair}, op)
}

// An Entry is one step in a model's log.
type Entry struct {
	Op     Op          `json:"op"`
	Root   merkle.ID   `json:"root,omitzero"`
	Roots  []merkle.ID `json:"roots,omitempty"`
	Claim  string      `json:"claim,omitempty"`
	Record string      `json:"record,omitempty"`
	Tags   []string    `json:"tags,omitempty"`

	Versions  []Version            `json:"versions,omitempty"` // each replaces any version with its root
	Point     map[string]merkle.ID `json:"point,omitempty"`    // tags, and what they are to name
	Protect   []string             `json:"protect,omitempty"`
	Unprotect []string             `json:"unprotect,omitempty"`
	Numbered  int                  `json:"numbered,omitempty"` // the model's new Numbered, if not zero

	Undoes       int    `json:"undoes,omitempty"`
	Other        string `json:"other,omitempty"`
	OtherEntries int    `json:"other_entries,omitempty"`

	Who  string    `json:"who,omitempty"` // only in format 2
	Time time.Time `json:"time"`          // for people and for gc's grace; the log's order decides the rest
}

// Records returns the records that the entry cites.
func (e *Entry) Records() (files []string) {
	if e.Record != "" {
		files = append(files, e.Record)
	}
	for _, v := range e.Versions {
		files = append(files, v.Record)
	}
	return files
}

// SetTag makes an edit point a tag at root.
func (e *Entry) SetTag(tag string, root merkle.ID) {
	if e.Point == nil {
		e.Point = map[string]merkle.ID{}
	}
	e.Point[tag] = root
}

// OrNil returns nil for an edit that would do nothing.
func (e *Entry) OrNil() *Entry {
	if len(e.Roots)+len(e.Tags)+len(e.Versions)+len(e.Point)+len(e.Protect)+len(e.Unprotect)+e.Numbered == 0 {
		return nil
	}
	return e
}
