package tokens

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"mstore/internal/lib/fault"
)

func create(t testing.TB, path string, token Token) (secret string) {
	t.Helper()
	err := Update(path, func(f *File) (err error) {
		secret, err = f.Create(token)
		return err
	})
	if err != nil {
		t.Error(err)
	}
	return secret
}

func reader(name string, globs ...string) Token {
	return Token{Name: name, Scopes: Scopes{Read: globs}}
}

func TestGlobs(t *testing.T) {
	for glob, names := range map[string]struct{ fit, others string }{
		"a/*":     {"a/x a/x.y", "a ab/x b/a A/x"},
		"*":       {"a a/x", ""},
		"a":       {"a", "ab a/x b/a"},
		"*/pub-*": {"a/pub-1", "pub-1 a/pub"},
		"run-*":   {"run-1 run-1/x", "run"},
		"a.b":     {"a.b", "axb"},
	} {
		s := Scopes{Read: []string{glob}}
		for want, list := range map[bool]string{true: names.fit, false: names.others} {
			for _, name := range strings.Fields(list) {
				if s.May(Read, name) != want || s.May(Write, name) {
					t.Errorf("%s for %s: want %t", glob, name, want)
				}
			}
		}
		if s.Validate() != nil || s.MayAll(Read) != (glob == "*") {
			t.Errorf("%s: %v, all is %t", glob, s.Validate(), s.MayAll(Read))
		}
	}
	for _, glob := range []string{"", "a/b/c", "a/[bc]", "a?", `a\*`, "a,b", "a:v1", "a/", "/a", "a\n"} {
		if err := (Scopes{Delete: []string{glob}}).Validate(); !errors.Is(err, fault.ErrUsage) {
			t.Errorf("%q gives %v", glob, err)
		}
	}
}

func TestFollowerSeesEachChange(t *testing.T) {
	path := filepath.Join(t.TempDir(), "tokens")
	ana := create(t, path, Token{Name: "ana", Scopes: Scopes{Write: []string{"a/*"}}})
	f, err := Follow(path)
	if err != nil {
		t.Fatal(err)
	}
	want := func(secret, name string, problem bool, readable string) {
		t.Helper()
		g, err := f.Grant(secret)
		if err != nil || g.Name != name || (g.Problem != "") != problem || strings.Join(g.Globs(Read), " ") != readable {
			t.Errorf("the grant is %+v (%v)", g, err)
		}
	}
	want(ana, "ana", false, "a/*")
	want("", Anonymous, false, "")
	want(ana+"0", Anonymous, true, "")

	create(t, path, reader(Anonymous, "pub/*"))
	old := reader("old", "*")
	old.Expires = time.Now()
	want(create(t, path, old), "old", true, "pub/*")
	want(ana, "ana", false, "pub/* a/*")

	// An edit in place may leave the size and the time as they were.
	data, _ := os.ReadFile(path)
	if strings.Contains(string(data), ana[3:]) {
		t.Error("the file has a secret")
	}
	info, _ := os.Stat(path)
	err = os.WriteFile(path, []byte(strings.Replace(string(data), "a/*", "z/*", 1)), 0o600)
	if err := errors.Join(err, os.Chtimes(path, time.Time{}, info.ModTime())); err != nil {
		t.Fatal(err)
	}
	f.readAt = info.ModTime() // however slow this test is
	want(ana, "ana", false, "pub/* z/*")

	_ = os.WriteFile(path, data[:len(data)/2], 0o600)
	if g, err := f.Grant(ana); err == nil {
		t.Errorf("half a file grants %+v", g)
	}
	_ = os.WriteFile(path, data, 0o600)
	want(ana, "ana", false, "pub/* a/*")
}

func TestWritersLoseNoToken(t *testing.T) {
	path := filepath.Join(t.TempDir(), "tokens")
	var writers sync.WaitGroup
	for i := range 8 {
		writers.Go(func() { create(t, path, reader(fmt.Sprint("t", i), "*")) })
	}
	writers.Wait()
	if f, err := ReadFile(path); err != nil || len(f.Tokens()) != 8 {
		t.Errorf("the file has %v (%v)", f, err)
	}
}

func fileWith(entries string) string { return `{"mstore_tokens":1,"tokens":[` + entries + `]}` }

var (
	someHash = `"sha256":"` + strings.Repeat("ab", 32) + `"`
	badFiles = []string{
		"", "null", "{}", "hf_s3cret", `{"mstore_tokens":2}`, fileWith("") + "{}",
		fileWith(`{"name":"a","read":["*"]}`),
		fileWith(`{"name":"a",` + someHash + `}`),
		fileWith(`{"name":"a","read":["["],` + someHash + `}`),
		fileWith(`{"name":"a","read":["*"],"only_from":"10.0.0.1",` + someHash + `}`),
		fileWith(`{"name":"a","read":["*"],` + someHash + `},{"name":"b","read":["*"],` + someHash + `}`),
		fileWith(`{"name":"--token-file","read":["*"],` + someHash + `}`),
		fileWith(`{"name":"anonymous","write":["*"]}`),
		fileWith(`{"name":"anonymous","read":["*"],` + someHash + `}`),
	}
)

func TestBadFilesAreRefusedAndLeftAlone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "tokens")
	for _, text := range badFiles {
		_ = os.WriteFile(path, []byte(text), 0o600)
		err := Update(path, func(*File) error { return nil })
		after, _ := os.ReadFile(path)
		if err == nil || !strings.Contains(err.Error(), path) || strings.Contains(err.Error(), "s3cret") || string(after) != text {
			t.Errorf("%s gives %v, and becomes %s", text, err, after)
		}
	}
}

// FuzzFile checks that an accepted file grants the same once it has been written again, and that nobody writes without a secret.
func FuzzFile(f *testing.F) {
	f.Add([]byte(fileWith(`{"name":"a","write":["a/*"],"expires":"2030-01-01T00:00:00Z",` + someHash + `},{"name":"anonymous","read":["p"]}`)))
	for _, text := range badFiles {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		file, err := parse(data)
		if err != nil {
			return
		}
		written, err := json.Marshal(file)
		if err != nil {
			return // Go reads some time zones that it does not write
		}
		again, err := parse(written)
		if err != nil || len(again.Entries) != len(file.Entries) {
			t.Fatalf("%s gives %v", written, err)
		}
		for i, e := range file.Entries {
			same := again.Entries[i]
			if e.Hash != same.Hash || !e.Expires.Equal(same.Expires) || !reflect.DeepEqual(e.Globs(Read), same.Globs(Read)) {
				t.Fatalf("%+v becomes %+v", e, same)
			}
			if e.Hash.IsZero() && (e.May(Write, "a/b") || e.May(Delete, "a/b")) {
				t.Fatalf("%+v needs no secret", e)
			}
		}
	})
}
