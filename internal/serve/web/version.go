package web

import (
	"context"
	"net/http"
	"path"

	"github.com/kballard/go-shellquote"

	"mstore/internal/net/hub"
	"mstore/internal/repo"
	"mstore/merkle"
	"mstore/store"
)

type versionPage struct {
	resolvedVersion
	Contents *contents // nil while it is being read
	Files    listing[fileRow]
	Tensors  listing[tensorRow]
	Size     *versionUsage
	Graph    graph
	Commands []labelledCommand
	Token    bool   // the server asked for one
	Against  string // what to offer comparing it with
}

type labelledCommand struct{ Label, Text string }

func (s *Site) version(r *http.Request) ([]byte, error) {
	v, err := s.resolve(r.Context(), r.FormValue("ref"))
	if err != nil {
		return nil, err
	}
	page := versionPage{resolvedVersion: v, Commands: pullCommands(origin(r), v), Token: r.Header.Get("Authorization") != ""}
	f := frame{Title: v.Ref(), Served: true, Crumbs: []anchor{{v.Model, link("model", "name", v.Model)}, {Text: v.Ref()[len(v.Model)+1:]}}}
	page.Contents, f.Pending, err = s.contents.get(r.Context(), taskPrefix(r)+v.Root.String(), s.taskWait, func(ctx context.Context, _ store.Progress) (*contents, error) {
		return readContents(repo.Of(s.store).View(ctx), v.Root)
	})
	if err != nil {
		return nil, err
	}
	if c := page.Contents; c != nil {
		nodes, key := repo.Of(s.store).View(r.Context()), func(e merkle.Entry) string { return e.Key }
		files, tensors := list(r.URL.Query(), "files", c.files, key), list(r.URL.Query(), "tensors", c.tensors, key)
		page.Files.pager, page.Tensors.pager = files.pager, tensors.pager
		page.Files.Rows, err = readFiles(nodes, files.Rows)
		if err != nil {
			return nil, err
		}
		page.Tensors.Rows, err = readTensors(nodes, tensors.Rows)
		if err != nil {
			return nil, err
		}
		var all *storeUsage
		all, f.Pending = s.measure(r, nil)
		page.Size = all.ofVersion(v.Model, v.Root)
	}
	if page.Size != nil {
		page.Graph = newGraph(closeRelatives(page.Size), page.Size)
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

func pullCommands(server string, v resolvedVersion) []labelledCommand {
	return []labelledCommand{
		{"Into a folder", command("mstore", "pull", server, v.Ref(), "-o", "./"+path.Base(v.Model))},
		{"Into your store", command("mstore", "pull", server, v.Ref())},
		{"With the hf client", "HF_ENDPOINT=" + command(server, "hf", "download", v.Model, "--revision", hub.CommitOf(v.Root))},
	}
}
