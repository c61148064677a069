package web

import (
	"context"
	"errors"
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kballard/go-shellquote"

	"mstore/internal/repo"
	"mstore/internal/serve/download"
	"mstore/internal/serve/hubapi"
	"mstore/internal/testkit/modeltest"
	"mstore/store"
)

type fixture struct {
	*testing.T
	*Site
	dir string
	mux *http.ServeMux
}

func newFixture(t *testing.T) fixture {
	dir := t.TempDir()
	s, err := store.Open(t.Context(), dir)
	if err != nil {
		t.Fatal(err)
	}
	f := fixture{t, New(s, download.NewSender(16)), dir, http.NewServeMux()}
	t.Cleanup(func() {
		f.Close()
		_ = s.Close()
	})
	f.taskWait = time.Minute
	for pattern, page := range f.Routes() {
		f.mux.Handle(pattern, page)
	}
	f.mux.Handle("/", OpenModels(hubapi.Handler(repo.Of(s), f.files)))
	return f
}

func (f fixture) add(ref string, m modeltest.Model, opts store.AddOptions) {
	f.Helper()
	if _, err := f.store.Add(f.Context(), m.Dir(f), ref, opts); err != nil {
		f.Fatal(err)
	}
}

// family adds org/m:base, and org/tuned:v1, which differs in one tensor.
func (f fixture) family() modeltest.Model {
	base := modeltest.New(1, 3, 32)
	f.add("org/m:base", base, store.AddOptions{})
	f.add("org/tuned:v1", base.Tune(2, 2e-4, "layers.1.mlp.weight"), store.AddOptions{Message: "tuned"})
	return base
}

// get demands a status, and each of the texts; or, for one that starts with !, its absence.
func (f fixture) get(target string, status int, texts ...string) string {
	f.Helper()
	w := httptest.NewRecorder()
	f.mux.ServeHTTP(w, httptest.NewRequest(http.MethodGet, target, nil))
	_, body, _ := strings.Cut(w.Body.String(), "</style>")
	body, _, _ = strings.Cut(body, "<script>// Every page")
	if w.Code != status {
		f.Fatalf("%s: status %d, want %d\n%s", target, w.Code, status, body)
	}
	for _, text := range texts {
		if text, absent := strings.CutPrefix(text, "!"); strings.Contains(body, text) == absent {
			f.Fatalf("%s: has %q: %v\n%s", target, text, absent, body)
		}
	}
	return body
}

const familyDiff = "/-/diff?a=org/m:base&b=org/tuned:v1"

func TestEveryLinkLeadsToAPage(t *testing.T) {
	f := newFixture(t)
	f.get("/", 200, "no models yet")
	base := f.family()
	for i := range 2 {
		f.add("org/m", base.Tune(uint64(i), 2e-4), store.AddOptions{}) // untagged
	}
	href, queue := regexp.MustCompile(`href="([^"]*)"`), []string{"/"}
	for i := 0; i < len(queue); i++ {
		for _, m := range href.FindAllStringSubmatch(f.get(queue[i], 200, "!ZgotmplZ", "!style="), -1) {
			target, _, _ := strings.Cut(html.UnescapeString(m[1]), "#")
			if strings.HasPrefix(target, "?") { // another order of the same page
				page, _, _ := strings.Cut(queue[i], "?")
				target = page + target
			}
			if target != "" && strings.Count(target, "-sort=") < 2 && !slices.Contains(queue, target) {
				queue = append(queue, target)
			}
		}
	}
	if !slices.Contains(queue, familyDiff) || !slices.Contains(queue, "/-/version?ref=org/tuned:v1") {
		t.Errorf("the pages link to %q", queue)
	}
}

func TestPagesFollowTheStore(t *testing.T) {
	f := newFixture(t)
	base := f.family()
	f.get("/", 200, "in 2 versions", "Compare org/m:base with org/tuned:v1")
	f.get("/-/model?name=org/m", 200, "!step=7")
	f.get("/-/version?ref=org/tuned", 200, "layers.2.norm.weight", "32 × 512", "config.json", "mstore pull http://example.com org/tuned:v1 -o ./tuned")
	f.get("/-/version?ref=org/tuned&tensors=LAYERS.*.mlp", 200, "1–3 of 3", "!norm.weight")
	f.get(familyDiff, 200, "layers.1.mlp.weight\nrelative norm\t0.01", "layers.0.mlp.weight\nidentical")
	f.get("/-/diff?a=org/m&b=+org/m:base", 200, "the same version")

	f.add("org/m:next", base.Tune(3, 2e-4), store.AddOptions{Labels: map[string]string{"step": "7"}})
	f.get("/-/model?name=org/m", 200, "step=7", "!…")
	if _, err := f.store.Remove(f.Context(), []string{"org/m:base"}, store.RemoveOptions{}); err != nil {
		t.Fatal(err)
	}
	f.get("/", 200, "kept as a base", "!org/m:base")
	f.get(familyDiff, 404) // although the comparison is still at hand
}

func TestErrorsKeepTheServersPathsToThemselves(t *testing.T) {
	f := newFixture(t)
	f.get("/-/model?name=none", 404, "there is no model called none<", "!"+f.dir)
	f.family()
	f.get("/-/version?ref=org/m:none", 404, "there is no version org/m:none<", "!"+f.dir)
	f.get("/-/version?ref=%3Cb%3E", 400, "&lt;b&gt;")
	f.get("/-/model?name=../x", 400)
	f.get("/-/diff?a=./&b=org/m", 400) // never a path on the server
	f.get("/-/progress?of=nothing", 404)

	packs, _ := filepath.Glob(filepath.Join(f.dir, "packs", "*"))
	for _, pack := range packs {
		if err := os.Remove(pack); err != nil {
			t.Fatal(err)
		}
	}
	f.get(familyDiff, 500, "damaged", "!"+f.dir)
	f.get("/", 200, "org/tuned")
}

func TestSlowWorkDoesNotHoldUpAPage(t *testing.T) {
	f := newFixture(t)
	base := f.family()
	poll := regexp.MustCompile(`data-poll="([^"]*)"`)
	// whileBusy asks for a page while its runner cannot start the task.
	whileBusy := func(turn chan struct{}, target string, texts ...string) {
		t.Helper()
		turn <- struct{}{}
		f.taskWait = 0
		progress := html.UnescapeString(poll.FindStringSubmatch(f.get(target, 200, append(texts, "data-poll")...))[1])
		f.get(progress, 200)
		<-turn
		f.taskWait = time.Minute
		f.get(progress, 204)
	}
	whileBusy(f.sizes.running, "/", "org/tuned", "…", "!data-calm")
	f.get("/", 200, "!…", "!data-poll")
	whileBusy(f.contents.running, "/-/version?ref=org/m", "mstore pull")
	whileBusy(f.hashes.running, familyDiff, "Comparing hashes")

	f.autoCompareLimit = 0
	f.get(familyDiff, 200, "Compare values", "in changed chunks\t100%", "!data-poll")
	whileBusy(f.values.running, familyDiff+"&values=1", "Comparing values", "in changed chunks")
	f.get(familyDiff, 200, "relative norm", "!Compare values")

	f.add("org/m:next", base.Tune(3, 2e-4), store.AddOptions{})
	whileBusy(f.sizes.running, "/-/model?name=org/m", "next", "Sizes are as of", "data-calm")
}

func TestBoardStopsWhatNobodyWaitsFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, runs, failure := newTaskRunner(t.Context(), "n", "", func(*int) int { return 8 }), 0, errors.New("failure")
		var running context.Context
		endless := func(ctx context.Context, progress store.Progress) (*int, error) {
			runs, running = runs+1, ctx
			progress("", 1, 2)
			<-ctx.Done()
			return nil, ctx.Err()
		}
		for range 100 {
			if _, p, _ := b.get(t.Context(), "a", time.Second, endless); p == nil || p.Done != 1 || runs != 1 {
				t.Fatalf("%+v after %d runs", p, runs)
			}
		}
		time.Sleep(b.idleLimit)
		synctest.Wait()
		if running.Err() == nil {
			t.Error("the task is still running")
		}
		if _, _, err := b.get(t.Context(), "a", time.Second, func(context.Context, store.Progress) (*int, error) { return nil, failure }); !errors.Is(err, failure) {
			t.Errorf("got %v", err)
		}
		if n, _, err := b.get(t.Context(), "a", time.Second, func(context.Context, store.Progress) (*int, error) { return new(7), nil }); err != nil || *n != 7 {
			t.Errorf("a failure was kept: %v", err)
		}
	})
}

func TestUsersTextStaysText(t *testing.T) {
	const markup = `"'><img src=x></script>{{.}}` + "\u202e\x1b"
	f, m := newFixture(t), modeltest.New(1, 2, 8).Renamed(markup)
	m[2].Name += markup
	about := store.AddOptions{Message: markup + "\n" + markup, Labels: map[string]string{markup: markup}}
	f.add("m:a", m, about)
	f.add("m:b", m.Tune(1, 1e-3), about)
	for _, target := range []string{"/-/model?name=m", "/-/version?ref=m", "/-/diff?a=m:a&b=m:b", "/-/model?name=m&versions=%22%3E%3Cimg&%3Cimg=%3Cimg"} {
		f.get(target, 200, "&lt;img", "!<img", "!</script>", "!\u202e", "!\x1b")
	}
}

func TestCommandsAreQuoted(t *testing.T) {
	const server = "http://[::1]:80$(id);'&"
	for _, c := range commandsFor(server, resolvedVersion{store.Info{Tags: []string{"v1"}}, "org/m"}, nil, true) {
		words, err := shellquote.Split(c.Text)
		if err != nil || !slices.Contains(words, server) && words[0] != "HF_ENDPOINT="+server {
			t.Errorf("%s splits into %q: %v", c.Text, words, err)
		}
	}
}

func TestListing(t *testing.T) {
	rows := make([]int, 250)
	for i := range rows {
		rows[i] = i
	}
	for query, want := range map[string]string{
		"":                  "1-100/250 ?n-page=2#n",
		"n-page=2&x=y":      "101-200/250 ?n-page=3&x=y#n",
		"n-page=9999999999": "201-250/250 ",
		"n-page=-1&n=2*9+4": "1-1/1 ",
		"n=none":            "1-0/0 ",
	} {
		l := table[int]{name: "n", text: strconv.Itoa}.list(httptest.NewRequest(http.MethodGet, "/?"+query, nil).URL.Query(), rows)
		if got := fmt.Sprintf("%d-%d/%d %s", l.First, l.Last, l.Total, l.Next); got != want || len(l.Rows) != l.Last-l.First+1 {
			t.Errorf("%q: got %q, want %q", query, got, want)
		}
	}
}

func TestVersionWithManyTensors(t *testing.T) {
	f, m := newFixture(t), make(modeltest.Model, summedTensors+1)
	for i := range m {
		m[i] = modeltest.Tensor{Name: fmt.Sprintf("l.0.experts.%d.w", i), Shape: []int{1, 2}, Values: []float32{1, 2}}
	}
	f.add("many", m, store.AddOptions{})
	f.add("few", m[:3], store.AddOptions{})
	f.get("/-/version?ref=many&tensors-page=51", 200, "5,001–5,001 of 5,001", "l.0.experts.5000.w", "1 × 2", "!values in")
	f.get("/-/version?ref=few", 200, "6 values in BF16")
}
