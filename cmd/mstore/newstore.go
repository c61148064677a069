package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"mstore/internal/lib/text"
	"mstore/internal/lib/userdir"
	"mstore/internal/net/address"
	"mstore/internal/repo/pack"
)

// tellIfStoreCreated tells of a named store that the command has created. The default store cannot be mistyped.
func (a *app) tellIfStoreCreated(ctx context.Context) {
	if a.storeWasMissing && !a.printsEvents && a.opened.CheckExists(ctx) == nil {
		location := a.storeLocation()
		if at, _ := address.Parse(location); at.Kind != address.S3 {
			location, _ = filepath.Abs(location) // the store was opened by the same call
		}
		a.tellOfNewStore("created", location)
	}
}

// tellOfNewStore prints a note, or a warning if the user probably meant another place.
func (a *app) tellOfNewStore(verb, location string) {
	message := fmt.Sprintf("%s a new store in %s", verb, location)
	doubt := doubtAboutPlace(location)
	if doubt == "" {
		a.warn([]string{message})
		return
	}
	a.progress.Clear()
	fmt.Fprintln(os.Stderr, "warning:", text.Line(message+", "+doubt))
}

// doubtAboutPlace says why a new store's location looks like a mistake, or returns "".
func doubtAboutPlace(location string) string {
	var dir string
	if address.IsPath(location) {
		dir, _ = filepath.Abs(location)
		location = dir
	}
	if outer := enclosingStore(dir); outer != "" {
		return fmt.Sprintf("inside the store %s; did you mean that one?", outer)
	}
	if book, err := address.ReadBook(userdir.Remotes()); err == nil {
		if r := book.Resembling(location); r != nil {
			return fmt.Sprintf("which looks like the remote %s (%s); did you mean that one?", r.Name, r.Location)
		}
	}
	if dir == "" {
		return ""
	}
	for _, mounts := range []string{"/mnt", "/media", "/run/media", "/Volumes"} {
		if onSystemDiskUnder(mounts, dir) {
			return fmt.Sprintf("which is under %s but on no disk of its own; is that disk mounted?", mounts)
		}
	}
	if sibling := siblingStore(dir); sibling != "" {
		return fmt.Sprintf("beside the store %s; did you mean that one?", sibling)
	}
	return ""
}

func isStoreFolder(dir string) bool {
	_, formatErr := os.Stat(filepath.Join(dir, "format"))
	_, packsErr := os.Stat(filepath.Join(dir, pack.Dir))
	return formatErr == nil && packsErr == nil
}

// enclosingStore returns the store that the absolute path dir lies in, or "".
func enclosingStore(dir string) string {
	for filepath.IsAbs(dir) && filepath.Dir(dir) != dir {
		dir = filepath.Dir(dir)
		if isStoreFolder(dir) {
			return dir
		}
	}
	return ""
}

// siblingStore returns the store beside dir whose name is closest to dir's, or "".
func siblingStore(dir string) (closest string) {
	const maxLookedAt = 1000
	parent, err := os.Open(filepath.Dir(dir))
	if err != nil {
		return ""
	}
	defer parent.Close()
	names, _ := parent.Readdirnames(maxLookedAt) // this is only advice
	for _, name := range names {
		sibling := filepath.Join(parent.Name(), name)
		if sibling == dir || !isStoreFolder(sibling) {
			continue
		}
		if closest == "" || text.Distance(sibling, dir) < text.Distance(closest, dir) {
			closest = sibling
		}
	}
	return closest
}
