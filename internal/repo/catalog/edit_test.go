package catalog

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"mstore/internal/lib/fault"
	"mstore/internal/repo/backend"
	"mstore/merkle"
)

// everyEdit is a log that uses each key of an edit.
func everyEdit() []Entry {
	at := time.Unix(1700000000, 0).UTC()
	slim := Version{Root: merkle.ID{9}, Record: "slim", Added: at, Number: 1, Order: 1, SlimOf: merkle.ID{1}}
	labelled := slim
	labelled.Notes = &Notes{at, "text", map[string]string{"loss": "1"}}
	return []Entry{
		added(1, "a"), added(2, "b"),
		{Op: OpSlim, Roots: []merkle.ID{{1}}, Versions: []Version{slim}, Point: map[string]merkle.ID{"a": {9}}},
		{Op: OpLabel, Versions: []Version{labelled}, Who: "ada"},
		{Op: OpProtect, Protect: []string{"a", "b"}},
		{Op: OpUnprotect, Unprotect: []string{"b"}},
		{Op: OpMirror, Numbered: 7, Tags: []string{"b"}},
	}
}

// randomModel replays a random log over a few roots and tags.
func randomModel(t *testing.T, rng *rand.Rand) *Model {
	m := emptyModel("m")
	for i := range rng.IntN(30) {
		root, tag := merkle.ID{byte(1 + rng.IntN(6))}, fmt.Sprint("t", rng.IntN(5))
		choices := []Entry{
			{Op: OpAdd, Root: root, Record: "record", Tags: []string{Latest, tag}, Time: time.Unix(int64(i), 0)},
			{Op: OpTag, Root: root, Tags: []string{Latest}},
			{Op: OpPrune, Roots: []merkle.ID{root}},
			{Op: OpProtect, Protect: []string{tag}},
		}
		if v := m.Version(root); v != nil {
			changed := *v
			changed.Notes, changed.SlimOf = &Notes{Message: tag}, merkle.ID{99}
			choices = append(choices, Entry{Op: OpLabel, Versions: []Version{changed}})
		}
		if err := m.replay([]Entry{choices[rng.IntN(len(choices))]}); err != nil {
			t.Fatal(err)
		}
	}
	return m
}

func stateOf(m *Model) string {
	state := fmt.Sprint(m.Tags, m.Protected)
	for _, v := range m.Versions {
		state += fmt.Sprintln(v.Root.Short(), v.Added.Unix(), v.Number, v.SlimOf.Short(), v.Notes)
	}
	return state
}

func TestOneEditMakesAnyModelOfAnyOther(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		m, want := randomModel(t, rng), randomModel(t, rng)
		if e := m.EditTo(want, OpMirror); e != nil {
			if err := errors.Join(m.CheckProtected(e), m.replay([]Entry{*e})); err != nil {
				t.Fatal(err)
			}
		}
		if stateOf(m) != stateOf(want) || want.Numbered > 0 && m.Numbered != want.Numbered {
			t.Fatalf("got\n%s\nwant\n%s", stateOf(m), stateOf(want))
		}
		if e := m.EditTo(want, OpMirror); e != nil {
			t.Fatalf("a second edit is needed: %+v", e)
		}
	}
}

func TestASnapshotKeepsWhatEditsSay(t *testing.T) {
	m, err := Replay("m", everyEdit())
	if err != nil {
		t.Fatal(err)
	}
	if first := m.Versions[0]; first.SlimOf != (merkle.ID{1}) || first.Notes == nil || len(m.Protected) != 1 {
		t.Fatalf("the log makes %s", stateOf(m))
	}
	m.Versions[1].Added = time.Unix(5, 0)
	if got := decodeSnapshot("m", m.snapshot()); got.EditTo(m, OpMirror) != nil || got.Ordered != m.Ordered {
		t.Errorf("got\n%s\nwant\n%s", stateOf(got), stateOf(m))
	}
}

func TestAppendGuardsTheFormatAndWhatIsProtected(t *testing.T) {
	c := New(backend.NewFolder(t.TempDir()))
	write := func(e Entry) error {
		return c.Append(WithWho(t.Context(), "ada"), "m", func(*Model) (*Entry, error) { return &e, nil })
	}
	protect := Entry{Op: OpProtect, Protect: []string{"a"}}
	if err := errors.Join(write(added(1, "a")), write(added(2))); err != nil || write(protect) == nil {
		t.Fatalf("format 1 takes an edit, or no add: %v", err)
	}
	c.SetFormat(2)
	if err := write(protect); err != nil {
		t.Fatal(err)
	}
	for number, want := range map[int]string{2: "", 3: "ada"} {
		if e, err := c.Entry(t.Context(), "m", number); err != nil || e.Who != want {
			t.Errorf("entry %d is by %q: %v", number, e.Who, err)
		}
	}
	for _, e := range []Entry{
		added(3, "a"), {Op: OpTag, Root: merkle.ID{2}, Tags: []string{"a"}}, {Op: OpRemove, Tags: []string{"a"}},
		{Op: OpSlim, Roots: []merkle.ID{{1}}}, {Op: OpUndo, Point: map[string]merkle.ID{"a": {2}}},
	} {
		if err := write(e); !errors.Is(err, fault.ErrConflict) {
			t.Errorf("%s gives %v", e.Op, err)
		}
	}
}
