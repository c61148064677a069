package sync

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/fxamacker/cbor/v2"

	"mstore/internal/net/transport"
	"mstore/internal/net/wire"
	"mstore/internal/serve/tokens"
	"mstore/internal/testkit/modeltest"
	"mstore/merkle"
	"mstore/store"
)

func TestMirrorRefusals(t *testing.T) {
	full, old, emptied := newStore(t), newFirstFormatStore(t), newFirstFormatStore(t)
	files := modeltest.New(1, 1, 4).Dir(t)
	add(t, full, files, "m:v1")
	add(t, old, files, "old:v1")
	firstRelease := newRemote("first", RemoteOptions{})
	firstRelease.transport = transport.Local(func(context.Context, string, *wire.Reader, *wire.Writer) error {
		return errors.New(`the remote mstore does not know the request "heads"`)
	}, firstRelease.gauge)
	defer firstRelease.Close()
	sound := remoteOf(t, full)
	for text, c := range map[string]struct {
		from, to *Remote
		opts     MirrorOptions
		kind     error
	}{
		"has format 1":          {sound, remoteOf(t, old), MirrorOptions{}, store.ErrTooNew},
		"first is too old":      {sound, firstRelease, MirrorOptions{}, store.ErrTooNew},
		"too old to take part":  {firstRelease, sound, MirrorOptions{}, store.ErrTooNew},
		"no store":              {remoteOf(t, newStore(t)), sound, MirrorOptions{Delete: true}, store.ErrNotFound},
		"has never had a model": {remoteOf(t, emptied), sound, MirrorOptions{Delete: true}, store.ErrConflict},
		"no model called m":     {remoteOf(t, old), sound, MirrorOptions{Delete: true, Names: []string{"old", "m"}}, store.ErrNotFound},
		"m:v1":                  {sound, sound, MirrorOptions{Names: []string{"m:v1"}}, store.ErrUsage},
	} {
		if _, err := c.from.MirrorTo(t.Context(), c.to, c.opts); !errors.Is(err, c.kind) || !strings.Contains(err.Error(), text) {
			t.Errorf("got %v, want %v with %q", err, c.kind, text)
		}
	}
	if models, err := full.Models(t.Context()); err != nil || len(models) != 1 {
		t.Errorf("the refusals have left %v, %v", models, err)
	}
	if _, err := remoteOf(t, old).MirrorTo(t.Context(), sound, MirrorOptions{}); err != nil {
		t.Fatal(err)
	}
	wantRestores(t, full, "old:v1", files)
}

func TestMirrorKeepsToItsToken(t *testing.T) {
	source, ctx := newStore(t), t.Context()
	first := add(t, source, modeltest.New(1, 1, 4).Dir(t), "a/m:best")
	add(t, source, modeltest.New(2, 1, 4).Dir(t), "b/m:v1")
	from, to := newTeam(t, source), newTeam(t, newStore(t))
	to.create(tokens.Token{Name: "writer", Scopes: tokens.Scopes{Write: onlyA}})
	mirror := func(token string, opts MirrorOptions) (*Mirrored, error) {
		return from.remote("a").MirrorTo(ctx, to.remote(token), opts)
	}
	wantBest := func(root merkle.ID) {
		t.Helper()
		if v, err := to.store.Version(ctx, "a/m:best"); err != nil || v.Root != root {
			t.Errorf("best is %v, %v", v, err)
		}
	}
	if done, err := mirror("writer", MirrorOptions{}); err != nil || len(done.Versions) != 1 {
		t.Fatalf("%+v, %v", done, err)
	}
	second := add(t, source, modeltest.New(3, 1, 4).Dir(t), "a/m:v2")
	_, err := source.Tag(ctx, "a/m:v2", "a/m:best", store.TagOptions{Force: true})
	from.must(err)
	if done, err := mirror("writer", MirrorOptions{}); err != nil || len(done.Notes) != 1 || !strings.Contains(done.Notes[0], "may delete") {
		t.Fatalf("%+v, %v", done, err)
	}
	if _, err := mirror("writer", MirrorOptions{Delete: true}); !errors.Is(err, store.ErrDenied) {
		t.Errorf("a writer deletes, and hears %v", err)
	}
	wantBest(first.Root)
	if _, err := mirror("a", MirrorOptions{Names: []string{"b/m"}}); !errors.Is(err, store.ErrDenied) {
		t.Errorf("a hidden model gives %v", err)
	}
	_, err = mirror("a", MirrorOptions{Delete: true})
	from.must(err)
	wantBest(second.Root)

	// What the source's token cannot see does not count as removed.
	hidden := add(t, to.store, modeltest.New(2, 1, 4).Dir(t), "b/m:v1")
	if _, err := mirror("--token-file", MirrorOptions{Delete: true}); !errors.Is(err, store.ErrDenied) {
		t.Errorf("deleting beyond the source's scope gives %v", err)
	}
	// Nor does knowing a root put a hidden version within reach.
	listed := listing{Versions: []listedVersion{{Root: hidden.Root, Added: time.Now(), Number: 1, Order: 1}}}
	for _, root := range []merkle.ID{{}, hidden.Root} {
		reply, err := opMirror.ask(ctx, to.remote("a").endpoint(), mirrorRequest{Name: "a/copy", Listing: listed, Root: root})
		if err != nil || !reply.Commit.Incomplete || reply.Changed {
			t.Errorf("listing a hidden version gives %+v, %v", reply, err)
		}
	}
}

// FuzzMirrorRequest demands that the model can still be listed after any request.
func FuzzMirrorRequest(f *testing.F) {
	s := newStore(f)
	root := add(f, s, modeltest.New(1, 1, 4).Dir(f), "m").Root
	sound := listedVersion{Root: root, Added: time.Now(), Number: 1, Order: 1, Tags: []string{"v1"}, Protected: []string{"v1", "absent"}}
	for _, versions := range [][]listedVersion{{sound}, {sound, sound}, {{Root: root, Number: -1}}, nil} {
		message, _ := cbor.Marshal(mirrorRequest{Name: "m", Listing: listing{Versions: versions}, Root: root, Delete: true})
		f.Add(message)
	}
	f.Fuzz(func(t *testing.T, message []byte) {
		var req mirrorRequest
		if cbor.Unmarshal(message, &req) != nil {
			return
		}
		req.Name = "m"
		p := peerOf(t.Context(), s)
		_, _ = p.mirror(t.Context(), req) // most are refused
		reply, err := p.listing(t.Context(), listingRequest{Name: "m"})
		if err := errors.Join(err, reply.Listing.check()); err != nil {
			t.Fatal(err)
		}
	})
}
