package sync

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"mstore/internal/lib/fault"
	"mstore/internal/net/wire"
	"mstore/internal/serve/tokens"
	"mstore/internal/testkit/modeltest"
	"mstore/store"
)

func errorOf[T any](_ T, err error) error { return err }

func TestLaterOptionsNeverGoInTheFirstRequests(t *testing.T) {
	s := newScene(t)
	heard := func(*storePeer, context.Context, *wire.Reader, *wire.Writer) error {
		return errors.New("an older server would have answered this")
	}
	for _, err := range []error{
		errorOf(s.serving(s.sender, "prune", heard).Prune(t.Context(), "tuned", store.PruneOptions{KeepLast: 1, KeepTag: []string{"v*"}})),
		errorOf(s.serving(s.sender, "prune", heard).Prune(t.Context(), "tuned", store.PruneOptions{KeepLast: 1, Slim: []string{"*.json"}})),
		errorOf(s.serving(s.sender, "gc", heard).GC(t.Context(), store.GCOptions{KeepRemoved: time.Hour})),
	} {
		if err != nil {
			t.Error(err)
		}
	}
}

func TestEditsNeedRightsOnBothNames(t *testing.T) {
	s, ctx := newStore(t), t.Context()
	for i, ref := range []string{"a/m:v1", "a/m:v2", "b/m:v1"} {
		add(t, s, modeltest.New(uint64(i), 1, 4).Dir(t), ref)
	}
	m := newTeam(t, s)
	m.create(tokens.Token{Name: "writer", Scopes: tokens.Scopes{Read: everyModel, Write: onlyA}})
	a, writer := m.remote("a"), m.remote("writer")
	m.must(errorOf(writer.Protect(ctx, "a/m:v2")))
	for what, err := range map[string]error{
		"tag from a hidden model":  errorOf(a.Tag(ctx, "b/m:v1", "a/new", store.TagOptions{})),
		"tag from an absent model": errorOf(a.Tag(ctx, "b/absent", "a/new", store.TagOptions{})),
		"tag into another's model": errorOf(writer.Tag(ctx, "a/m:v1", "b/new", store.TagOptions{})),
		"tag by force":             errorOf(writer.Tag(ctx, "a/m:v2", "a/m:v1", store.TagOptions{Force: true})),
		"mv out of the scope":      errorOf(a.Move(ctx, "a/m", "b/new")),
		"mv into the scope":        errorOf(a.Move(ctx, "b/m", "a/new")),
		"mv of a readable model":   errorOf(writer.Move(ctx, "b/m", "a/new")),
		"unprotect":                errorOf(writer.Unprotect(ctx, "a/m:v2")),
	} {
		if !errors.Is(err, store.ErrDenied) {
			t.Errorf("%s gives %v", what, err)
		}
	}
	m.must(errorOf(writer.Tag(ctx, "b/m:v1", "a/m:v3", store.TagOptions{Force: true})))
	m.must(errorOf(a.Unprotect(ctx, "a/m:v2")))
	m.must(errorOf(a.Tag(ctx, "a/m:v2", "a/m:v1", store.TagOptions{Force: true})))
	m.must(errorOf(a.Undo(ctx, "a/m", store.UndoOptions{})))
	m.must(errorOf(writer.Label(ctx, "a/m:v1", store.LabelOptions{Message: new("first")})))
	m.must(errorOf(a.Prune(ctx, "a/m", store.PruneOptions{KeepLast: 1, Slim: []string{"*.json"}})))
	m.must(errorOf(a.Move(ctx, "a/m", "a/moved")))
	log, err := a.Log(ctx, "a/m")
	m.must(err)
	var got []string
	for _, e := range log[:len(log)-2] {
		got = append(got, e.Who+" "+e.Op)
	}
	if want := "[a move-out a slim writer label a undo a tag a unprotect writer add writer protect]"; fmt.Sprint(got) != want {
		t.Errorf("the log has %v, want %s", got, want)
	}
}

func TestLogAndUndoDoNotNameAHiddenModel(t *testing.T) {
	s, ctx := newStore(t), t.Context()
	add(t, s, modeltest.New(1, 1, 4).Dir(t), "b/secret-old:v1")
	m := newTeam(t, s)
	m.must(errorOf(s.Move(ctx, "b/secret-old", "a/m")))
	m.must(errorOf(s.Move(ctx, "a/m", "b/secret-new")))
	for token, told := range map[string]bool{"a": false, "--token-file": true} {
		log, err := m.remote(token).Log(ctx, "a/m")
		m.must(err)
		_, err = m.remote(token).Undo(ctx, "a/m", store.UndoOptions{})
		if !errors.Is(err, store.ErrUsage) || len(log) != 2 {
			t.Fatalf("%s hears %v and %v", token, log, err)
		}
		for _, text := range []string{log[0].Summary, log[1].Summary, fmt.Sprint(err, fault.Hint(err))} {
			if strings.Contains(text, "secret") != told {
				t.Errorf("%s hears %s", token, text)
			}
		}
	}
}

func TestUpgradeOfARemote(t *testing.T) {
	s, ctx := newFirstFormatStore(t), t.Context()
	add(t, s, modeltest.New(1, 1, 4).Dir(t), "a/m:v1")
	m := newTeam(t, s)
	r := m.remote("--token-file")
	if _, err := r.Protect(ctx, "a/m:v1"); err == nil {
		t.Fatal("a store of format 1 took a protection")
	}
	if upgraded, err := r.Upgrade(ctx); err != nil || !upgraded.Changed {
		t.Fatalf("the upgrade gives %+v, %v", upgraded, err)
	}
	m.must(errorOf(r.Protect(ctx, "a/m:v1")))
}

func TestASecondTreeTravelsOnlyWhereItDiffers(t *testing.T) {
	s, base := newStore(t), modeltest.New(1, 100, 2)
	tree, err := add(t, s, base.Dir(t), "m:base").Tree()
	if err != nil {
		t.Fatal(err)
	}
	add(t, s, base.Tune(1, 1e-2, tree.Sets[0].Tensors[0].Name).Dir(t), "m:tuned")
	r := remoteOf(t, s)
	first, err := r.Version(t.Context(), "m:base")
	whole := r.usage().bytes
	second, secondErr := r.VersionLike(t.Context(), "m:tuned", first)
	if err := errors.Join(err, secondErr); err != nil {
		t.Fatal(err)
	}
	part := r.usage().bytes - whole
	t.Logf("the first tree took %d bytes, and the second %d", whole, part)
	if _, err := second.Tree(); err != nil || part > whole*3/4 {
		t.Errorf("the second tree took too much, or is not whole: %v", err)
	}
}

func TestALargeRemoteFileIsWrittenInOrder(t *testing.T) {
	data := make([]byte, 50<<20) // more than one batch, and its zeros are the same chunk again and again
	random := rand.NewChaCha8([32]byte{})
	_, _ = random.Read(data[:3<<20])
	_, _ = random.Read(data[47<<20:])
	s, dir := newStore(t), t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "big"), data, 0o600); err != nil {
		t.Fatal(err)
	}
	add(t, s, dir, "m")
	v, err := remoteOf(t, s).Version(t.Context(), "m")
	if err != nil {
		t.Fatal(err)
	}
	var got bytes.Buffer
	if err := v.WriteFile(&got, "big"); err != nil || !bytes.Equal(got.Bytes(), data) {
		t.Errorf("the file is wrong: %v", err)
	}
}
