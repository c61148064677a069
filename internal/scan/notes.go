package scan

import (
	"context"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"

	"mstore/internal/lib/text"
	"mstore/internal/scan/missing"
)

// maxNotesOfAKind bounds the notes that a folder of very many files gets.
const maxNotesOfAKind = 8

// A noteKind is a sort of note. Its text completes "and 12 more".
type noteKind string

const (
	noteLeftOut   noteKind = "were left out"
	noteEmpty     noteKind = "folders are empty"
	noteLink      noteKind = "links lead out of the folder"
	noteDamaged   noteKind = "files are damaged"
	notePlain     noteKind = "files are taken as plain bytes"
	noteMissing   noteKind = "parts are missing or unfinished"
	noteCollision noteKind = "names would collide"
)

func (l *Listing) note(kind noteKind, format string, args ...any) {
	if l.noteCounts == nil {
		l.noteCounts = map[noteKind]int{}
	}
	l.noteCounts[kind]++
	if l.noteCounts[kind] <= maxNotesOfAKind {
		l.Notes = append(l.Notes, fmt.Sprintf(format, args...))
	}
}

// finishNotes counts the notes that were held back.
func (l *Listing) finishNotes() {
	for _, kind := range []noteKind{noteLeftOut, noteEmpty, noteLink, noteDamaged, notePlain, noteMissing, noteCollision} {
		if more := l.noteCounts[kind] - maxNotesOfAKind; more > 0 {
			l.Notes = append(l.Notes, fmt.Sprintf("and %d more %s", more, kind))
		}
	}
}

// noteContents says what is odd about the files, once they have been parsed.
func (l *Listing) noteContents(ctx context.Context, seen []string) {
	for _, d := range l.damage {
		l.note(noteDamaged, "%q is damaged, and taken byte for byte: %s", d.Path, d.Cause)
	}
	folder := missing.Folder{Seen: seen, Lone: l.Lone}
	for i, in := range l.containers(ctx) {
		f := &l.files[i]
		if l.Damage(f.Name) != "" || l.Partial { // the whole version gets these notes
			continue
		}
		if f.Note != "" {
			l.note(notePlain, "%q is taken as plain bytes: %s", f.Name, f.Note)
		} else if path.Base(f.Name) == "manifest.ocdbt" && !strings.HasPrefix(path.Base(path.Dir(f.Name)), "ocdbt.process_") {
			l.note(notePlain, "%q is taken as plain bytes: an Orbax checkpoint is not in a format whose tensors mstore can find, "+
				"so it gets no deltas: save the weights as safetensors", path.Dir(f.Name))
		}
		folder.Files = append(folder.Files, missing.File{Input: in, HasTensors: len(f.Tensors) > 0, Remote: f.info == nil})
	}
	if !l.Partial {
		for _, lack := range missing.Find(folder) {
			l.note(noteMissing, "%s", lack)
		}
	} else if len(l.files) == 0 {
		l.note(noteEmpty, "%s has no files to take, so this part is empty", l.origin)
	}
	l.noteCollisions()
}

// noteLink tells of a link whose target lies outside the folder, since a checkout has a copy in its place.
func (w *walker) noteLink(name, p string) {
	target, err := realPath(p)
	if err != nil || !w.opts.Selects(name) {
		return
	}
	inside, err := filepath.Rel(w.realTop, target)
	if err == nil && filepath.IsLocal(inside) || isHubCacheBlob(target) {
		return
	}
	w.note(noteLink, "%q is a link to %q, outside the folder: what it leads to is taken, and the link is not", name, target)
}

func realPath(p string) (string, error) {
	whole, err := filepath.Abs(p)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(whole)
}

// isHubCacheBlob reports whether a file is in Hugging Face's cache, where every file of a snapshot is such a link.
func isHubCacheBlob(target string) bool {
	dir := filepath.Dir(target)
	if filepath.Base(dir) != "blobs" {
		return false
	}
	_, err := os.Stat(filepath.Join(dir, "..", "snapshots"))
	return err == nil
}

// Filtered returns the paths of the files that are there, but that the filter leaves out.
func (l *Listing) Filtered() []string { return l.filtered }

// Some names the first few of many files, for a note.
func Some(names []string) string {
	const most = 3
	var quoted []string
	for _, name := range names[:min(len(names), most)] {
		quoted = append(quoted, fmt.Sprintf("%q", name))
	}
	if len(names) > most {
		return strings.Join(quoted, ", ") + " and " + text.Count(len(names)-most, "other")
	}
	return strings.Join(quoted, ", ")
}
