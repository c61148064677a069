package repo

import (
	"testing"

	"mstore/internal/chunk"
	"mstore/internal/lib/work"
	"mstore/internal/net/link"
	"mstore/internal/repo/catalog"
	"mstore/internal/scan"
	"mstore/internal/source"
	"mstore/internal/testkit/modeltest"
)

// notesOn adds a model as store.Add does, and returns what the Writer has to say.
func notesOn(t *testing.T, r *Repo, m modeltest.Model) []string {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	listing, err := scan.List(t.Context(), m.Dir(t), scan.ListOptions{})
	check(err)
	w, err := r.NewWriter(t.Context())
	check(err)
	defer w.Close()
	scanned, err := listing.Scan(t.Context(), scan.Visitor{Piece: func(s *chunk.Scratch, p *scan.Piece) error {
		fresh, err := w.Reserve(p.ID)
		var base source.Base
		if fresh && p.Tensor != nil {
			base, err = source.Find(w, nil, source.Want(p.Tensor.Set, p.Tensor.Name, p.Tensor.Label, p.Tensor.Sketch))
		}
		if fresh && err == nil {
			_, err = w.Put(s, p.ID, p.Chunk, base.Chunk(p.Index))
		}
		return err
	}}, work.Progress(nil).Start("", 0))
	check(err)
	check(w.Commit(scanned.Version, scanned.Nodes, scanned.Sketches, Naming{Name: "m", Tags: []string{catalog.Latest}}))
	return w.Notes()
}

func TestNotesSpotAMergedLoRA(t *testing.T) {
	r, err := Open(t.Context(), t.TempDir(), link.Dialer{})
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	base := modeltest.New(1, 3, 100)
	for _, c := range []struct {
		name  string
		model modeltest.Model
		notes int
	}{
		{"a base", base, 0},
		{"a merged LoRA", base.Merged(1, 4), 1},
		{"the same again", base.Merged(1, 4), 0},
		{"a full fine-tune", base.Tune(1, 2e-4), 0},
		{"some columns trained", everyFourth(base, base.Tune(3, 4e-3)), 0},
		{"a training step", base.Tune(2, 2e-7), 0},
	} {
		if notes := notesOn(t, r, c.model); len(notes) != c.notes {
			t.Errorf("%s: %q", c.name, notes)
		}
	}
}

// everyFourth takes every fourth value from tuned. The difference has a low rank, and yet no fit pays.
func everyFourth(base, tuned modeltest.Model) modeltest.Model {
	for i, t := range tuned {
		for j := range t.Values {
			if j%4 > 0 {
				t.Values[j] = base[i].Values[j]
			}
		}
	}
	return tuned
}
