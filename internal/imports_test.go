package internal

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// layers lists the product's packages from the bottom up, without "internal/". A package may import
// those of earlier lines, and those that share its pattern. A name overrides a pattern that fits it.
var layers = []string{
	"lib/varbuf",
	"merkle safetensors",
	"lib/*",

	"net/link net/wire",
	"net/*",

	"chunk/ggml",
	"chunk/codec values",
	"chunk/sketch",
	"chunk/predict",
	"chunk/predict/view",
	"chunk/predict/*",
	"chunk",
	"source",
	"derive",

	"scan/*",
	"scan",
	"checkout attest/*",

	"repo/stamp",
	"repo/backend",
	"repo/pack",
	"repo/*",
	"repo",
	"intake upkeep",
	"upkeep/*",
	"store",

	"serve/conceal serve/session serve/tokens",
	"serve/scope",
	"serve/httpd",
	"serve/download serve/upstream",
	"serve/hubapi serve/oci",
	"serve/web",
	"serve",
	"sync",
	"bridge mount",
	"cmd/mstore",
}

// exceptions are the imports that go against the layers. Each must still be in use, so the list can only shrink.
var exceptions = []edge{
	{"attest/release", "repo/backend"}, // for SyncDir
	{"checkout", "repo/backend"},       // for SyncDir
	{"checkout", "repo"},               // for FileQuery and FileStatus
	{"checkout", "repo/catalog"},       // to spell a ref
}

// notProduct are the folders of tests and generators. Having no layer, they cannot be imported by the product.
var notProduct = []string{"bench", "compat", "gen", "interop", "soak", "testscripts", "internal/testkit"}

type edge struct{ from, to string }

// objection returns why an import is wrong, or "".
func (e edge) objection() string {
	fromLayer, fromPattern := layerOf(e.from)
	toLayer, toPattern := layerOf(e.to)
	switch {
	case fromLayer < 0 || toLayer < 0:
		return "one of them has no layer"
	case toLayer >= fromLayer && toPattern != fromPattern:
		return "it is not in a lower layer"
	case toPattern == "chunk/predict/*" && e.from != "chunk":
		return "only package chunk may name a predictor"
	case e.from == "sync" && slices.Contains([]string{"serve/httpd", "serve/hubapi", "serve/web"}, e.to):
		return "sync leaves HTTP's routes to package serve"
	case under(e.to, "net") && !slices.ContainsFunc([]string{"net", "repo", "store", "serve", "sync", "bridge", "cmd"}, func(top string) bool { return under(e.from, top) }):
		return "the importer has nothing to do with a network"
	}
	return ""
}

func under(name, folder string) bool { return strings.HasPrefix(name+"/", folder+"/") }

// layerOf returns -1 for a package that is not listed.
func layerOf(name string) (layer int, pattern string) {
	for _, wanted := range []string{name, path.Dir(name) + "/*"} {
		for i, line := range layers {
			if slices.Contains(strings.Fields(line), wanted) {
				return i, wanted
			}
		}
	}
	return -1, ""
}

// productImports reads every file that is no test, whatever its build tags.
func productImports(t *testing.T) (edges []edge) {
	short := func(name string) string { return strings.TrimPrefix(name, "internal/") }
	err := fs.WalkDir(os.DirFS(".."), ".", func(name string, d fs.DirEntry, err error) error {
		switch {
		case err != nil || name == ".":
			return err
		case d.IsDir() && (slices.Contains(notProduct, name) || d.Name()[0] == '.' || d.Name() == "testdata"):
			return fs.SkipDir
		case !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go"):
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), "../"+name, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		for _, spec := range file.Imports {
			imported, _ := strconv.Unquote(spec.Path.Value)
			to, ours := strings.CutPrefix(imported, "mstore/")
			if e := (edge{short(path.Dir(name)), short(to)}); ours && !slices.Contains(edges, e) {
				edges = append(edges, e)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return edges
}

func TestImportsPointOneWay(t *testing.T) {
	edges := productImports(t)
	for _, e := range edges {
		if why := e.objection(); why != "" && !slices.Contains(exceptions, e) {
			t.Errorf("%s must not import %s: %s", e.from, e.to, why)
		}
	}
	for _, e := range exceptions {
		if !slices.Contains(edges, e) {
			t.Errorf("%s does not import %s: remove the exception", e.from, e.to)
		}
	}
}

func TestWrongImportsAreCaught(t *testing.T) {
	for _, e := range []edge{
		{"merkle", "lib/fault"}, {"merkle", "safetensors"}, {"source", "repo"}, {"repo", "upkeep"}, {"serve/web", "sync"},
		{"upkeep/optimize", "chunk/predict/lowrank"}, {"chunk/predict/scaled", "chunk/predict/blocks"},
		{"sync", "serve/web"}, {"cmd/mstore", "testkit/modeltest"}, {"chunk/codec", "net/wire"}, {"unlisted", "merkle"},
	} {
		if e.objection() == "" {
			t.Errorf("%s may import %s", e.from, e.to)
		}
	}
}
