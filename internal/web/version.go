package web

import (
	"context"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"

	"mstore/internal/values"
	"mstore/merkle"
	"mstore/store"
)

// contents is a version's tree, less the chunks.
type contents struct {
	files      []merkle.File
	tensors    []tensorRow
	DTypes     string
	Parameters int64
}

type tensorRow struct {
	Name, DType string
	Shape       []uint64
	Size        int64
}

func newContents(tree *merkle.Version) *contents {
	c, dtypes := new(contents), map[string]bool{}
	for _, f := range tree.Files {
		f.Layout = nil
		c.files = append(c.files, f)
	}
	for _, set := range tree.Sets {
		for _, t := range set.Tensors {
			if len(tree.Sets) > 1 {
				t.Name = set.Name + ":" + t.Name
			}
			n, _ := values.Count(t.Shape)
			c.tensors, c.Parameters, dtypes[t.DType] = append(c.tensors, tensorRow{t.Name, t.DType, t.Shape, t.Size}), c.Parameters+n, true
		}
	}
	slices.SortFunc(c.tensors, func(a, b tensorRow) int { return values.CompareNames(a.Name, b.Name) })
	c.DTypes = strings.Join(slices.Sorted(maps.Keys(dtypes)), ", ")
	return c
}

type versionPage struct {
	named
	Contents *contents // nil while it is being read
	Files    listing[merkle.File]
	Tensors  listing[tensorRow]
	Size     *sized
	Graph    graph
	Commands []labelled
	Token    bool   // the server asked for one
	Against  string // what to offer comparing it with
}

type labelled struct{ Label, Text string }

func (s *Site) version(r *http.Request) ([]byte, error) {
	v, err := s.resolve(r.Context(), r.FormValue("ref"))
	if err != nil {
		return nil, err
	}
	page := versionPage{named: v, Commands: pullCommands(origin(r), v), Token: r.Header.Get("Authorization") != ""}
	f := frame{Title: v.Ref(), Served: true, Crumbs: []anchor{{v.Model, link("model", "name", v.Model)}, {Text: v.Ref()[len(v.Model)+1:]}}}
	page.Contents, f.Pending, err = s.contents.get(r.Context(), v.Root.String(), s.patience, func(ctx context.Context, _ store.Progress) (*contents, error) {
		opened, err := s.store.Version(ctx, v.pinned())
		if err != nil {
			return nil, err
		}
		tree, err := opened.Tree()
		if err != nil {
			return nil, err
		}
		return newContents(tree), nil
	})
	if err != nil {
		return nil, err
	}
	if c := page.Contents; c != nil {
		page.Files = list(r.URL.Query(), "files", c.files, func(f merkle.File) string { return f.Path })
		page.Tensors = list(r.URL.Query(), "tensors", c.tensors, func(t tensorRow) string { return t.Name + " " + t.DType })
		var all *sizes
		all, f.Pending = s.measure(r, nil)
		page.Size = all.ofVersion(v.Model, v.Root)
	}
	if page.Size != nil {
		page.Graph = newGraph(kin(page.Size), page.Size)
		if bases := page.Size.Bases; len(bases) > 0 && !bases[0].Removed {
			page.Against = bases[0].Ref
		}
	}
	return render("version", f, page)
}

// origin returns the server's URL as the browser reached it.
func origin(r *http.Request) string {
	if r.TLS != nil || r.Header.Get("X-Forwarded-Proto") == "https" {
		return "https://" + r.Host
	}
	return "http://" + r.Host
}

// command quotes its words for a POSIX shell. The host is the client's to choose.
func command(words ...string) string { return shellquote.Join(words...) }

func pullCommands(server string, v named) []labelled {
	return []labelled{
		{"Into a folder", command("mstore", "pull", server, v.Ref(), "-o", "./"+path.Base(v.Model))},
		{"Into your store", command("mstore", "pull", server, v.Ref())},
		// To the Hub API, the first 40 digits of a root are a commit.
		{"With the hf client", "HF_ENDPOINT=" + command(server, "hf", "download", v.Model, "--revision", v.Root.String()[:40])},
	}
}
