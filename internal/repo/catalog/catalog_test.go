package catalog

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"mstore/internal/lib/fault"
	"mstore/internal/repo/backend"
	"mstore/merkle"
)

func added(n byte, tags ...string) Entry { return Entry{Op: OpAdd, Root: merkle.ID{n}, Tags: tags} }

// describe gives each version as root#number and its tags.
func describe(m *Model) string {
	var parts []string
	for _, v := range m.Versions {
		parts = append(parts, fmt.Sprintf("%d#%d%v", v.Root[0], v.Number, m.TagsByRoot()[v.Root]))
	}
	return strings.Join(parts, " ")
}

func TestReplay(t *testing.T) {
	start, err := emptyModel("m").after([]Entry{added(1, Latest, "a"), added(2, Latest, "b")})
	if err != nil {
		t.Fatal(err)
	}
	for want, entries := range map[string][]Entry{
		"1#1[a] 2#2[b latest] 3#3[]": {added(3)},
		"2#2[b] 1#1[a latest]":       {added(1, Latest)},
		"1#1[a b latest] 2#2[]":      {{Op: OpTag, Root: merkle.ID{1}, Tags: []string{"b", Latest}}},
		"1#1[a latest]":              {{Op: OpRemove, Roots: []merkle.ID{{2}}}},
		"1#1[] 2#2[b latest]":        {{Op: OpRemove, Tags: []string{"a"}}},
		"1#3[latest]":                {{Op: OpRemove, Roots: []merkle.ID{{1}, {2}}}, added(1)},
		"1#1[a] 2#2[b latest]":       {{Op: OpLost}, {Op: OpFence, Claim: "c"}, {Op: OpTag, Root: merkle.ID{9}, Tags: []string{Latest}}},
	} {
		if m, err := start.after(entries); err != nil || describe(m) != want {
			t.Errorf("%v: got %s (%v), want %s", entries, describe(m), err, want)
		}
	}
	if got := describe(start); got != "1#1[a] 2#2[b latest]" {
		t.Errorf("the first model has become %s", got)
	}
	if _, err := start.after([]Entry{{Op: "future"}}); !strings.Contains(fault.Hint(err), "upgrade") {
		t.Errorf("an unknown entry gives %v", err)
	}
}

func TestRacingAppendsAllLand(t *testing.T) {
	dir := t.TempDir()
	var racing sync.WaitGroup
	for i := range byte(8) {
		racing.Go(func() {
			e := added(i + 1)
			if err := New(backend.NewFolder(dir)).Append(t.Context(), "org/Name", func(*Model) (*Entry, error) { return &e, nil }); err != nil {
				t.Error(err)
			}
		})
	}
	racing.Wait()
	c := New(backend.NewFolder(dir))
	if models, err := c.Models(t.Context()); err != nil || len(models) != 1 || len(models[0].Versions) != 8 {
		t.Fatalf("got %v, %v", models, err)
	}

	if err := os.Remove(filepath.Join(dir, entryPath("org/Name", 3))); err != nil {
		t.Fatal(err)
	}
	if _, err := New(backend.NewFolder(dir)).Model(t.Context(), "org/Name"); !errors.Is(err, fault.ErrCorrupt) {
		t.Errorf("a log with a hole reads with %v", err)
	}
	if a, err := c.Audit(t.Context(), "org/Name"); err != nil || !slices.Equal(a.GapNumbers(), []int{3}) || len(a.Versions) != 7 {
		t.Errorf("the audit gives %+v, %v", a, err)
	}
}

func TestBadRefs(t *testing.T) {
	for _, ref := range []string{"", "..", "a/b/c", "/a", "a:", "a:b:c", "a@123", "a@zzzzzzzz", "-a", "a b", strings.Repeat("a", maxName+1)} {
		if _, err := ParseRef(ref); !errors.Is(err, fault.ErrUsage) {
			t.Errorf("%q: got %v", ref, err)
		}
	}
}

func FuzzRef(f *testing.F) {
	for _, seed := range []string{"a", "Org/Name.:v1", "a@0123abcd"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		ref, err := ParseRef(text)
		if err != nil {
			return
		}
		file := escape(ref.Name)
		if again, _ := ParseRef(ref.String()); again != ref || file != strings.ToLower(file) || !filepath.IsLocal(file) || len(file) > 255 {
			t.Fatalf("%q reads as %v, then %v, and is kept in %q", text, ref, again, file)
		}
		if name, ok := unescape(file); !ok || name != ref.Name {
			t.Fatalf("%q comes back as %q", ref.Name, name)
		}
	})
}

func FuzzLog(f *testing.F) {
	seed, _ := json.Marshal([]Entry{added(1, "a"), added(2), {Op: OpRemove, Roots: []merkle.ID{{1}}}, {Op: OpTag, Root: merkle.ID{2}, Tags: []string{"b"}}})
	f.Add(seed)
	edits, _ := json.Marshal(everyEdit())
	f.Add(edits)
	f.Fuzz(func(t *testing.T, data []byte) {
		var entries []Entry
		if json.Unmarshal(data, &entries) != nil {
			return
		}
		m, err := emptyModel("m").after(entries)
		if err != nil {
			return
		}
		stepwise := emptyModel("m")
		for _, e := range entries {
			if err := stepwise.replay([]Entry{e}); err != nil {
				t.Fatal(err)
			}
		}
		if describe(stepwise) != describe(m) {
			t.Fatalf("one entry at a time gives %s, and all at once %s", describe(stepwise), describe(m))
		}
		if _, ok := m.Tags[Latest]; ok != (len(m.Versions) > 0) {
			t.Fatalf("latest is wrong in %s", describe(m))
		}
		for tag := range m.Protected {
			if _, ok := m.Tags[tag]; !ok {
				t.Fatalf("%s is protected, and no tag of %s", tag, describe(m))
			}
		}
		for tag, root := range m.Tags {
			if m.Version(root) == nil {
				t.Fatalf("%s names no version", tag)
			}
		}
	})
}
