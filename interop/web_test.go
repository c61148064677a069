//go:build interop

package interop

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"testing"

	"mstore/internal/testkit/modeltest"
	"mstore/store"
	"mstore/sync"
)

// A webTest is one that has Chromium at hand.
type webTest struct {
	*testing.T
	chromium context.Context
}

// TestWebPage runs all that needs a browser, so that Chromium starts once.
func TestWebPage(t *testing.T) {
	chromium := startChromium(t)
	for _, test := range []struct {
		name string
		run  func(webTest)
	}{
		{"Files", webFiles}, {"Card", webCard}, {"Commands", webCommands}, {"UsersText", webUsersText}, {"ShowsMarkupAsText", webShowsMarkupAsText},
		{"Layers", webLayers}, {"Cells", webCells}, {"Measure", webMeasure}, {"GrownAndRenamed", webGrownAndRenamed},
		{"Mistakes", webMistakes}, {"ManyFineTunes", webManyFineTunes}, {"PlotAndHistory", webPlotAndHistory}, {"SizesAfterGC", webSizesAfterGC},
		{"Empty", webEmpty}, {"SignIn", webSignIn}, {"Password", webPassword}, {"OtherSites", webOtherSites}, {"KeyboardAlone", webKeyboardAlone},
		{"AThousandVersions", webWithAThousandVersions}, {"AQuarterMillionTensors", webWithAQuarterMillionTensors},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(webTest{t, chromium}) })
	}
}

// A webSite is a store, and a server for it.
type webSite struct {
	webTest
	store     *store.Store
	dir, host string
}

func (t webTest) newSite(opts sync.ServerOptions) webSite {
	dir := t.TempDir()
	s, err := store.Open(t.Context(), dir)
	if err != nil {
		t.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server, err := sync.NewServer(t.Context(), s, listener, opts)
	if err != nil {
		t.Fatal(err)
	}
	ended := make(chan error)
	go func() { ended <- server.Serve(t.Context()) }()
	t.Cleanup(func() {
		if err := <-ended; err != nil {
			t.Error(err)
		}
		_ = s.Close()
	})
	return webSite{t, s, dir, listener.Addr().String()}
}

func (s webSite) add(ref, dir string, opts store.AddOptions) {
	s.Helper()
	if _, err := s.store.Add(s.Context(), dir, ref, opts); err != nil {
		s.Fatal(err)
	}
}

func (s webSite) url(page string) string { return "http://" + s.host + page }

func (s webSite) newBrowser() browser { return newBrowser(s.T, s.chromium, s.host) }

// open returns a new tab that shows a page.
func (s webSite) open(page string) browser {
	s.Helper()
	b := s.newBrowser()
	b.open(s.url(page))
	return b
}

func (s webSite) addModel(ref string, m modeltest.Model) { s.add(ref, m.Dir(s), store.AddOptions{}) }

// addFiles adds a model with more files, and returns its folder.
func (s webSite) addFiles(ref string, m modeltest.Model, files map[string]string) string {
	s.Helper()
	dir := m.Dir(s)
	for name, data := range files {
		path := filepath.Join(dir, name)
		s.must(os.MkdirAll(filepath.Dir(path), 0o777))
		s.must(os.WriteFile(path, []byte(data), 0o666))
	}
	s.add(ref, dir, store.AddOptions{})
	return dir
}

func (t webTest) must(err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
