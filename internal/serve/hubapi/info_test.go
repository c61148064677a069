package hubapi

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"mstore/store"
)

func TestPathsInfoTakesJSON(t *testing.T) {
	s := newSite(t)
	s.add("m", store.AddOptions{}, "a/b", "", "é", "")
	post := func(body string) response {
		return s.do(http.MethodPost, "/api/models/m/paths-info/main", body, "Content-Type", "application/json; charset=utf-8")
	}
	for body, want := range map[string]string{
		`{"paths": ["a", "absent", "\u00e9"], "expand": true}`: "a/ é",
		`{"paths": "a/b"}`: "a/b",
		`{"paths": []}`:    "",
	} {
		if got := s.paths(post(body)); got != want {
			t.Errorf("%s: %s", body, got)
		}
	}
	for _, body := range []string{``, `{}`, `{"paths": [1]}`, `{"paths": ["a"`, `{"paths": [` + strings.Repeat(`"",`, maxPaths) + `""]}`} {
		if r := post(body); r.StatusCode != http.StatusBadRequest {
			t.Errorf("%.20s: %s", body, r.Status)
		}
	}
}

func FuzzPaths(f *testing.F) {
	f.Add(`{"paths": ["a"]}`)
	f.Add("paths=a%20b&expand=False")
	f.Fuzz(func(t *testing.T, body string) {
		inJSON, _ := pathsInJSON([]byte(body))
		inForm, _ := pathsInForm(body)
		if max(len(inJSON), len(inForm)) > min(maxPaths, len(body)+1) {
			t.Fatalf("%q and %q", inJSON, inForm)
		}
	})
}

func TestParseModelCard(t *testing.T) {
	results := strings.Repeat("- task:\n    pipeline_tag: nested\n", 5000)
	for text, want := range map[string]modelCard{
		"---\npipeline_tag: fill-mask\nlibrary_name: timm\n---\n# Title":               {"fill-mask", "timm"},
		"\ufeff\r\n---\r\npipeline_tag: 'fill-mask' # why\r\n--- ":                     {"fill-mask", ""},
		"---\npipeline_tag: >-\n  fill-mask\nmodel-index:\n" + results + "---\n":       {"fill-mask", ""},
		"---\nwidget: " + strings.Repeat("x", 100_000) + "\npipeline_tag: late\n---\n": {"late", ""},
		"---\npipeline_tag: [a, b]\nlibrary_name: timm\n---\n":                         {"", "timm"},
		"---\nlicense: mit\n---\npipeline_tag: prose\n---\n":                           {},
		"# Title\n---\npipeline_tag: prose\n---\n":                                     {},
		"---\npipeline_tag: unended\nlicense: mit\n":                                   {},
		"": {},
	} {
		if got, err := parseModelCard(strings.NewReader(text), make([]byte, cardBufferSize)); got != want || err != nil {
			t.Errorf("%.60q: %+v, %v", text, got, err)
		}
	}
}

func FuzzModelCard(f *testing.F) {
	f.Add("---\npipeline_tag: &a x\nlibrary_name:\n  *a\n---\n")
	f.Fuzz(func(t *testing.T, text string) {
		card, err := parseModelCard(strings.NewReader(text), make([]byte, 64))
		if err != nil || len(card.PipelineTag) > 4*maxCardField {
			t.Fatalf("%+v, %v", card, err)
		}
	})
}

func TestInfoGivesTheTask(t *testing.T) {
	s := newSite(t)
	const card = "---\npipeline_tag: fill-mask\n---\n"
	for want, files := range map[string][]string{
		`"pipeline_tag":"fill-mask","library_name":"transformers","siblings"`: {"README.md", card, "config.json", "{}"},
		`"pipeline_tag":"fill-mask","siblings"`:                               {"README.md", card + strings.Repeat("prose\n", maxFrontMatter)},
		`"tags":[],"siblings"`:                                                {"README.md", "", "config.json", "{}"},
	} {
		s.add("m", store.AddOptions{}, files...)
		if r := s.get("/api/models/m"); !strings.Contains(r.body, want) {
			t.Errorf("%s lacks %s", r.body, want)
		}
	}
}

func TestErrorsShowNoLocalPath(t *testing.T) {
	s := newSite(t)
	s.add("m", store.AddOptions{}, "f", "content")
	s.must(s.store.Close())
	records, _ := filepath.Glob(filepath.Join(s.dir, "versions", "*"))
	if len(records) == 0 {
		t.Fatal("the store has no record")
	}
	s.must(errors.Join(os.Remove(records[0]), os.Mkdir(records[0], 0o777))) // reading it fails with its path
	s.serve()
	for _, r := range []response{
		s.get("/m/resolve/main/f"), s.get("/api/models/m"), s.get("/api/models/m/tree/main"), s.get("/api/models/m/commits/main"),
		s.do(http.MethodPost, "/api/models/m/paths-info/main", "paths=f"),
	} {
		var headers strings.Builder
		s.must(r.Header.Write(&headers))
		if r.StatusCode != http.StatusInternalServerError || strings.Contains(r.body+headers.String(), filepath.Dir(s.dir)) {
			t.Errorf("%s: %s %s", r.Request.URL.Path, r.Status, r.body)
		}
	}
}
