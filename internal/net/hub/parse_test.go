package hub

import (
	"bytes"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"mstore/internal/lib/fault"
	"mstore/merkle"
)

func TestParseAddress(t *testing.T) {
	for s, want := range map[string]Address{
		"hf://org/name":                 {"org/name", "main"},
		"hf://org/name/":                {"org/name", "main"},
		"hf://gpt2@v1.0":                {"gpt2", "v1.0"},
		"hf://models/org/name":          {"org/name", "main"},
		"hf://models/name":              {"models/name", "main"},
		"hf://org/name@refs/pr/1":       {"org/name", "refs/pr/1"},
		"hf://org/name@refs%2Fpr%2F1":   {"org/name", "refs/pr/1"},
		"org/name":                      {},
		"hf://":                         {},
		"hf://org/name@":                {},
		"hf://org/name@..":              {},
		"hf://org/name@%zz":             {},
		"hf://org/name@a%0Ab":           {},
		"hf://org/name/config.json":     {},
		"hf://../name":                  {},
		"hf://org/name?x":               {},
		"hf://datasets/org/name":        {},
		"https://me:s3cret@hub/org/one": {},
	} {
		got, err := ParseAddress(s)
		if got != want || (want == Address{}) != errors.Is(err, fault.ErrUsage) || err != nil && strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%q: %+v, %v", s, got, err)
		}
	}
	if _, err := ParseAddress("https://huggingface.co/org/name"); !strings.Contains(fault.Hint(err), "write hf://org/name") {
		t.Errorf("the hint for a pasted URL is %q", fault.Hint(err))
	}
}

func FuzzParseAddress(f *testing.F) {
	f.Add("hf://org/name@refs%2Fpr/1")
	f.Add("https://huggingface.co/org/name")
	f.Fuzz(func(t *testing.T, s string) {
		if a, err := ParseAddress(s); err == nil {
			if again, err := ParseAddress(a.String()); again != a {
				t.Fatalf("%+v comes back as %+v: %v", a, again, err)
			}
		}
	})
}

func FuzzListing(f *testing.F) {
	f.Add([]byte(`[{"type":"directory","path":"a"},{"type":"file","path":"a/b","size":1,"oid":"00","lfs":{"oid":"**","size":9}}]`))
	f.Fuzz(func(t *testing.T, data []byte) {
		_, _ = readCommit(newReplyReader(bytes.NewReader(data)))
		var page listing
		_ = page.readPage(newReplyReader(bytes.NewReader(data)))
		files, _ := filesOf(page.entries)
		for _, file := range files {
			if !fs.ValidPath(file.Path) || file.Size < 0 || strings.Trim(file.Hash, "0123456789abcdef") != "" {
				t.Fatalf("accepted %q, %d, %q", file.Path, file.Size, file.Hash)
			}
		}
	})
}

func TestPauseOf(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for _, c := range []struct {
		name, value string
		want        time.Duration
	}{
		{"RateLimit", `"api";r=0;t=55`, 56 * time.Second},
		{"RateLimit", `"api";r=0;t=99999999999999999999`, 0},
		{"RateLimit", `"api"; r = 0; t = 55`, 56 * time.Second},
		{"RateLimit", `"api";r=412;t=290`, 0}, // every reply has it, and this limit is not the one that was reached
		{"Retry-After", "7", 7 * time.Second},
		{"Retry-After", "-7", 0},
		{"Retry-After", now.Add(time.Minute).Format(http.TimeFormat), time.Minute},
		{"Retry-After", now.Add(-time.Minute).Format(http.TimeFormat), 0},
	} {
		h := http.Header{}
		h.Set(c.name, c.value)
		if pauseOf(h, now) != c.want {
			t.Errorf("%s: %s gives %v", c.name, c.value, pauseOf(h, now))
		}
	}
}

func TestTokenFileIsWhereTheHubsClientPutsIt(t *testing.T) {
	for _, name := range []string{"HF_HUB_DISABLE_IMPLICIT_TOKEN", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH"} {
		t.Setenv(name, "")
	}
	t.Setenv("SCRATCH", "/scratch")
	for home, want := range map[string]string{"$SCRATCH/hf": "/scratch/hf/token", "${SCRATCH}2": "/scratch2/token", "/a$NOT_SET": "/a$NOT_SET/token"} {
		t.Setenv("HF_HOME", home)
		if _, file := FindToken(); filepath.ToSlash(file) != want {
			t.Errorf("HF_HOME=%s gives %s", home, file)
		}
	}
}

func TestJournalGivesTheStartUpToAGap(t *testing.T) {
	path, f := filepath.Join(t.TempDir(), "new", "journal"), &File{Hash: "ab", Size: 40}
	chunk := func(s string) merkle.Chunk { return merkle.Chunk{ID: merkle.Sum([]byte(s)), Size: 10} }
	j := OpenJournal(path)
	j.Note(f, 10, chunk("wrong"))
	j.Note(f, 0, chunk("a"))
	j.Note(f, 20, chunk("cut short by a crash"))
	if err := j.Close(false); err != nil {
		t.Fatal(err)
	}
	info, _ := os.Stat(path)
	if err := os.Truncate(path, info.Size()-5); err != nil {
		t.Fatal(err)
	}
	j = OpenJournal(path)
	j.Note(f, 10, chunk("b"))
	j.Note(f, 30, chunk("d"))
	_ = j.Close(false)
	j = OpenJournal(path)
	if got := j.Start(f); !slices.Equal(got, []merkle.Chunk{chunk("a"), chunk("b")}) {
		t.Errorf("the start is %v", got)
	}
	_ = j.Close(true)
	if OpenJournal(path).Start(f) != nil {
		t.Error("a finished journal stays")
	}
}

func TestAbandonedJournalsGoAway(t *testing.T) {
	dir := t.TempDir()
	const day = 24 * time.Hour
	for name, age := range map[string]time.Duration{"abandoned": 8 * day, "recent": 6 * day, "resumed": 8 * day} {
		path, then := filepath.Join(dir, name), time.Now().Add(-age)
		if err := errors.Join(os.WriteFile(path, nil, 0o600), os.Chtimes(path, then, then)); err != nil {
			t.Fatal(err)
		}
	}
	// A run that fails before it notes anything has still renewed its claim.
	_ = OpenJournal(filepath.Join(dir, "resumed")).Close(false)
	_ = OpenJournal(filepath.Join(dir, "another")).Close(true)
	if left, _ := fs.Glob(os.DirFS(dir), "*"); !slices.Equal(left, []string{"recent", "resumed"}) {
		t.Errorf("%v are left", left)
	}
}

func FuzzJournal(f *testing.F) {
	f.Add([]byte("\nab 0 10 " + merkle.Sum(nil).String() + "\nab 10 99 " + merkle.Sum(nil).String()))
	f.Fuzz(func(t *testing.T, data []byte) {
		left := 100
		for _, c := range (&Journal{chunks: readJournal(bytes.NewReader(data))}).Start(&File{Hash: "ab", Size: 100}) {
			left -= c.Size
			if c.Size <= 0 || left < 0 {
				t.Fatalf("a chunk of %d bytes leaves %d", c.Size, left)
			}
		}
	})
}
