package web

import (
	"context"
	"net/http"

	"mstore/internal/repo"
	"mstore/internal/serve/httpd"
	"mstore/internal/values"
	"mstore/merkle"
	"mstore/store"
)

type versionPage struct {
	resolvedVersion
	Contents   *contents // nil while it is being read
	Files      listing[fileRow]
	Tensors    listing[tensorRow]
	Sizes      *storeUsage
	Size       *versionUsage
	Graph      graph
	Dependents listing[dependent]
	Commands   []labelledCommand
	Token      bool   // the page was opened with one
	Against    string // what to offer comparing it with
}

// entryTable sorts only if it is asked to, since a version's entries come by name and can be many.
func entryTable(name string, rows int) table[merkle.Entry] {
	return table[merkle.Entry]{
		name: name, rows: rows, text: func(e merkle.Entry) string { return e.Key },
		orders: map[string]func(a, b merkle.Entry) int{
			"name": func(a, b merkle.Entry) int { return values.CompareNames(a.Key, b.Key) },
			"size": by(func(e merkle.Entry) int64 { return e.Size }),
		},
	}
}

func (s *Site) version(r *http.Request) ([]byte, error) {
	query := r.URL.Query()
	v, err := s.resolve(r.Context(), query.Get("ref"))
	if err != nil {
		return nil, err
	}
	f := frameFor(r, v.Ref(), v.crumbs()...)
	page := versionPage{resolvedVersion: v, Token: f.Account.SignedIn}
	page.Contents, f.Pending, err = s.contents.get(r.Context(), taskPrefix(r)+v.Root.String(), s.taskWait, func(ctx context.Context, _ store.Progress) (*contents, error) {
		c, err := readContents(repo.Of(s.store).View(ctx), v.Root)
		if err != nil {
			return nil, err
		}
		c.autoClass = s.autoClassOf(ctx, v.Root, c)
		return c, ctx.Err()
	})
	if err != nil {
		return nil, err
	}
	page.Commands = commandsFor(origin(r), v, page.Contents, httpd.GuardOf(r).IsOpen(v.Model))
	if c := page.Contents; c != nil {
		nodes := repo.Of(s.store).View(r.Context())
		files, tensors := entryTable("files", shortRows).list(query, c.files), entryTable("tensors", pageRows).list(query, c.tensors)
		page.Files.pager, page.Tensors.pager = files.pager, tensors.pager
		page.Files.Rows, err = readFiles(nodes, files.Rows)
		if err != nil {
			return nil, err
		}
		page.Tensors.Rows, err = readTensors(nodes, tensors.Rows)
		if err != nil {
			return nil, err
		}
		page.Sizes, f.Pending = s.measure(r, nil)
		page.Size = page.Sizes.ofVersion(v.Model, v.Root)
	}
	if page.Size != nil {
		page.Graph = newGraph(closeRelatives(page.Size), page.Size)
		page.Dependents = dependentTable().list(query, dependentsOf(page.Size))
		if bases := page.Size.Bases; len(bases) > 0 && !bases[0].Removed {
			page.Against = bases[0].Ref
		}
	}
	return render("version", f, page)
}
