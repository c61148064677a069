package backend

import (
	"errors"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestTempNamesAreToldFromForeignOnes(t *testing.T) {
	own := path.Base(TempName())
	if own != strings.ToLower(own) {
		t.Errorf("%s is not in lower case", own)
	}
	for _, name := range []string{own, strings.ToUpper(own)} {
		if !IsTempName(name) || TempStamp(name) != TempStamp(own) {
			t.Errorf("%s is not recognised", name)
		}
	}
	for _, name := range []string{"@eaDir", "Thumbs.db", "notes.2024-01-02", "._" + own, own + " (conflicted copy)", own + "~"} {
		if IsTempName(name) || TempStamp(name).PID != 0 {
			t.Errorf("%s passes for a temporary file", name)
		}
	}
}

func TestLitterStopsNoListingOrDelete(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	b := NewFolder(dir)
	if err := errors.Join(Put(ctx, b, "a/file", []byte("data")), Put(ctx, b, "a/@eaDir/thumb", nil)); err != nil {
		t.Fatal(err)
	}
	for link, target := range map[string]string{"dangling": "nowhere", "loop": "loop", "to-file": "file", "to-folder": "@eaDir"} {
		if err := os.Symlink(target, filepath.Join(dir, "a", link)); err != nil {
			t.Skip(err)
		}
	}
	want := []Info{{"@eaDir", 0, true}, {"dangling", 0, false}, {"file", 4, false}, {"loop", 0, false}, {"to-file", 4, false}, {"to-folder", 0, true}}
	if infos, err := b.List(ctx, "a"); err != nil || !slices.Equal(infos, want) {
		t.Errorf("listed %v, %v", infos, err)
	}
	if err := b.Delete(ctx, "a/@eaDir"); err != nil {
		t.Error(err)
	}
	if _, err := b.ReadAll(ctx, "a/@eaDir/thumb"); err != nil {
		t.Errorf("another program's file has gone: %v", err)
	}
}

func TestListLeavesOutWhatVanishes(t *testing.T) {
	dir := t.TempDir()
	b := NewInterceptedFolder(dir, func(s Step, do func() error) error {
		if s.Kind == StepList {
			defer os.Remove(filepath.Join(dir, "a", "file"))
		}
		return do()
	})
	if err := Put(t.Context(), b, "a/file", nil); err != nil {
		t.Fatal(err)
	}
	if infos, err := b.List(t.Context(), "a"); err != nil || len(infos) > 0 {
		t.Errorf("listed %v, %v", infos, err)
	}
}
