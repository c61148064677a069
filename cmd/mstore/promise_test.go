package main

import (
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// TestPromise holds the Go API, its JSON keys, the commands and the flags to the list of
// what has been released. A line may be added to that list, and never changed or removed.
func TestPromise(t *testing.T) {
	const list = "testdata/promised.txt"
	text, err := os.ReadFile(list)
	if err != nil {
		t.Fatal(err)
	}
	promised := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
	present := slices.Concat(commandLines(newApp().command()), apiLines(t), keyLines(t))
	if gone := without(promised, present); gone != "" {
		t.Errorf("users rely on these, which have gone or changed:\n%s", gone)
	}
	if added := without(present, promised); added != "" {
		t.Errorf("these are new; if they can stay for good, add them to %s:\n%s", list, added)
	}
}

func without(lines, others []string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) }), "\n")
}

func commandLines(cmd *cobra.Command) (lines []string) {
	for _, name := range append([]string{""}, cmd.Aliases...) {
		lines = append(lines, strings.TrimSpace(cmd.CommandPath()+" "+name))
	}
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
		lines = append(lines, strings.TrimSuffix(fmt.Sprintf("%s --%s %s -%s", cmd.CommandPath(), f.Name, f.Value.Type(), f.Shorthand), " -"))
	})
	for _, sub := range cmd.Commands() {
		lines = append(lines, commandLines(sub)...)
	}
	return lines
}

// goList returns the lines that `go list` prints.
func goList(t *testing.T, args ...string) []string {
	cmd := exec.Command("go", append([]string{"list"}, args...)...)
	cmd.Stderr = t.Output()
	out, err := cmd.Output()
	if err != nil {
		t.Fatal("the packages do not load:", err)
	}
	return strings.Split(strings.TrimSpace(string(out)), "\n")
}

// keyLines lists the JSON keys of what commands and routes print, and of manifests, whose types are not public.
func keyLines(t *testing.T) (lines []string) {
	// The list calls each package what it was called when its first keys were released.
	listedAs := map[string]string{
		"mstore/cmd/mstore":               "mstore/cmd/mstore",
		"mstore/internal/attest/manifest": "mstore/internal/manifest",
		"mstore/internal/serve/hubapi":    "mstore/internal/hubd",
		"mstore/internal/serve/web":       "mstore/internal/web",
	}
	for path, listed := range listedAs {
		for _, name := range goList(t, "-f", "{{range .GoFiles}}{{$.Dir}}/{{.}}\n{{end}}", path) {
			file, err := parser.ParseFile(token.NewFileSet(), name, nil, 0)
			if err != nil {
				t.Fatal(err)
			}
			for node := range ast.Preorder(file) {
				if f, ok := node.(*ast.Field); ok && f.Tag != nil {
					key, _, _ := strings.Cut(reflect.StructTag(strings.Trim(f.Tag.Value, "`")).Get("json"), ",")
					if key != "" && key != "-" {
						lines = append(lines, listed+" key "+key)
					}
				}
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(lines)))
}

func apiLines(t *testing.T) (lines []string) {
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		return os.Open(goList(t, "-export", "-f", "{{.Export}}", path)[0])
	})
	for _, path := range []string{"mstore/merkle", "mstore/safetensors", "mstore/store", "mstore/sync"} {
		p, err := compiled.Import(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range p.Scope().Names() {
			if object := p.Scope().Lookup(name); object.Exported() {
				lines = append(lines, objectLines(p.Name()+"."+name, object)...)
			}
		}
	}
	return lines
}

// objectLines gives each field and method a line of its own, so that a type can grow.
// An interface cannot, and has one line.
func objectLines(name string, object types.Object) (lines []string) {
	add := func(words ...string) { lines = append(lines, strings.TrimSpace(strings.Join(words, " "))) }
	switch object := object.(type) {
	case *types.Const:
		add(name, "const", spell(object.Type()), "=", object.Val().ExactString())
	case *types.TypeName:
		if s, ok := object.Type().Underlying().(*types.Struct); ok {
			add(name, "type struct")
			for i := range s.NumFields() {
				if f := s.Field(i); f.Exported() {
					add(name+"."+f.Name(), map[bool]string{false: "field", true: "embedded"}[f.Embedded()], spell(f.Type()), s.Tag(i))
				}
			}
		} else {
			add(name, "type", spell(object.Type().Underlying()))
		}
		for m := range types.NewMethodSet(types.NewPointer(object.Type())).Methods() {
			if m.Obj().Exported() {
				add(name+"."+m.Obj().Name(), "method of", spell(m.Obj().(*types.Func).Signature().Recv().Type()), spell(m.Type()))
			}
		}
	default:
		add(name, spell(object.Type()))
	}
	return lines
}

// spell leaves out the names of a function's parameters, on which no caller depends.
func spell(t types.Type) string {
	unnamed := func(tuple *types.Tuple) *types.Tuple {
		var vars []*types.Var
		for v := range tuple.Variables() {
			vars = append(vars, types.NewParam(0, nil, "", v.Type()))
		}
		return types.NewTuple(vars...)
	}
	if s, ok := t.(*types.Signature); ok {
		t = types.NewSignatureType(nil, nil, nil, unnamed(s.Params()), unnamed(s.Results()), s.Variadic())
	}
	return types.TypeString(t, (*types.Package).Name)
}
