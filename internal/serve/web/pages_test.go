package web

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"mstore/internal/serve/tokens"
	"mstore/internal/testkit/modeltest"
	"mstore/merkle"
	"mstore/store"
)

func (f fixture) addFiles(ref string, files map[string]string) {
	f.Helper()
	dir := modeltest.New(1, 1, 4).Dir(f)
	for name, data := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(data), 0o666); err != nil {
			f.Fatal(err)
		}
	}
	if _, err := f.store.Add(f.Context(), dir, ref, store.AddOptions{}); err != nil {
		f.Fatal(err)
	}
}

// as returns the fixture of a token that may read only some models.
func (f fixture) as(globs ...string) fixture {
	all, grant := f.mux, &tokens.Grant{Name: "ana", Scopes: tokens.Scopes{Read: globs}}
	f.mux = http.NewServeMux()
	f.mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		all.ServeHTTP(w, r.WithContext(tokens.With(r.Context(), grant)))
	})
	return f
}

func TestFilePages(t *testing.T) {
	f := newFixture(t)
	f.addFiles("m:v1", map[string]string{"empty": "", "long.txt": "x" + strings.Repeat("é", shownBytes), "a.md": "---\nk: v\n---\n*b*", "Makefile": "a:\r\n\tb\x1b"})
	const page = "/-/file?ref=m&path="
	f.get(page+"empty", 200, "is empty")
	f.get(page+"model.safetensors", 200, "not text")
	f.get(page+"long.txt", 200, "é</pre>", "the first 262 kB of 524 kB")
	f.get(page+"a.md", 200, "<em>b</em>", "k: v")
	f.get(page+"a.md&source", 200, "*b*")
	f.get(page+"Makefile", 200, "a:\n\tb\\x1b")
	f.get(page+"../config.json", 404, "m:v1 has no file ../config.json")
}

func TestNearNames(t *testing.T) {
	f := newFixture(t)
	for _, ref := range []string{"hf/SmolLM2:base", "hf/SmolLM2:instruct", "team/bert:v1"} {
		f.addFiles(ref, nil)
	}
	for typed, want := range map[string]string{
		"smol": "[hf/SmolLM2]", "hf/smolml2:instruct": "[hf/SmolLM2:instruct]", "hf/SmolLM2:instuct": "[hf/SmolLM2:instruct hf/SmolLM2:base]",
		"brt v1": "[team/bert:v1]", "llama": "[]",
	} {
		if got := fmt.Sprint(f.nearRefs(t.Context(), typed)); got != want {
			t.Errorf("%q is near %s, want %s", typed, got, want)
		}
	}
}

func TestNewPagesKeepToTheScope(t *testing.T) {
	f := newFixture(t)
	f.addFiles("secret/m:v1", nil)
	f.addFiles("secret/other:v1", nil)
	if _, err := f.store.Move(t.Context(), "secret/m", "team/m"); err != nil {
		t.Fatal(err)
	}
	f.get("/-/model?name=secret/m", 404, "no versions left", "1 version to team/m")
	f.get("/-/model?name=team/m", 200, "1 version from secret/m")
	ana := f.as("team/*")
	ana.get("/-/model?name=team/m", 200, "from another model", "!secret")
	ana.get("/-/version?ref=team/m", 200, "!secret")
	ana.get("/-/model?name=team/other", 404, "!secret")
	ana.get("/-/diff?a=team/m&b=other", 403, `value="other"`, "!secret")
	ana.get("/-/file?ref=secret/other&path=config.json", 403, "!model_type")
	f.as("none").get("/", 200, "that you may read", "!mstore push")
}

func TestOnlyBrowsersAreSentToAModelsPage(t *testing.T) {
	f := newFixture(t)
	f.addFiles("org/m:v1", nil)
	for request, want := range map[[2]string]string{
		{"/org/m", "text/html,*/*"}: "303 /-/model?name=org/m", {"/org/m:v1/", "text/html"}: "303 /-/version?ref=org/m:v1",
		{"/org/m", "*/*"}: "404 ", {"/api/models/org/m", "text/html"}: "200 ", {"/org/m/resolve/v1/config.json", "text/html"}: "200 ",
	} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, request[0], nil)
		r.Header.Set("Accept", request[1])
		f.mux.ServeHTTP(w, r)
		if got := fmt.Sprint(w.Code, " ", w.Header().Get("Location")); got != want {
			t.Errorf("%q: got %q, want %q", request, got, want)
		}
	}
}

func TestCommandsFitTheVersion(t *testing.T) {
	f := newFixture(t)
	f.addFiles("plain", map[string]string{"config.json": "{}"})
	f.addFiles("lm", map[string]string{"config.json": `{"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"]}`})
	f.get("/-/version?ref=plain", 200, "mstore.Store(", "!transformers", "!ollama")
	f.get("/-/version?ref=lm", 200, "AutoModelForCausalLM.from_pretrained(")

	got := commandsFor(`http://a"\`, resolvedVersion{store.Info{Tags: []string{"v1"}}, "m"}, &contents{sets: []string{"\"\n\u202e", "b"}}, true)
	if python := got[len(got)-1].Text; !strings.HasSuffix(python, `Store("http://a\"\\").load("m:v1", weight_set="\"\n\u202e")`) {
		t.Errorf("Python gets %s", python)
	}
}

func TestOllamaCommands(t *testing.T) {
	for given, want := range map[string]string{
		"http://h m a.gguf mmproj-f16.gguf":                       "ollama pull --insecure h/library/m:v1",
		"https://h my.org/m a-Q4_0.gguf big/b.GGUF $(x).gguf":     "ollama pull h/my-org/m:v1-a-q4_0; ollama pull h/my-org/m:v1-big-b",
		"https://h m a-00001-of-00002.gguf a-00002-of-00002.gguf": "",
	} {
		words := strings.Fields(given)
		var files []merkle.Entry
		for _, name := range words[2:] {
			files = append(files, merkle.Entry{Key: name, Size: 1})
		}
		var got []string
		for _, c := range ollamaCommands(words[0], resolvedVersion{store.Info{Tags: []string{"v1"}}, words[1]}, files) {
			got = append(got, c.Text)
		}
		if strings.Join(got, "; ") != want {
			t.Errorf("%s: got %q, want %q", given, got, want)
		}
	}
}

func TestEveryChangedTensorIsPainted(t *testing.T) {
	f, m := newFixture(t), modeltest.New(1, 1, 4).Rounded()
	f.add("m:a", m, store.AddOptions{})
	m[0].Shape, m[0].Values = []int{9, 512}, append(m[0].Values, make([]float32, 512)...)
	dir := t.TempDir()
	if err := m.Save(dir, "F32"); err != nil {
		t.Fatal(err)
	}
	if _, err := f.store.Add(t.Context(), dir, "m:b", store.AddOptions{}); err != nil {
		t.Fatal(err)
	}
	for _, page := range []string{"/-/diff?a=m:a&b=m:b", "/-/diff?a=m:b&b=m:a"} {
		f.get(page, 200, `class="cell resized" title="embed.weight`, `class="cell equal" title="layers.0.mlp`, `!class="cell" title`, "1 resized")
	}
}
