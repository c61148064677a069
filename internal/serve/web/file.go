package web

import (
	"bytes"
	"context"
	"html/template"
	"io"
	"net/http"
	"net/url"
	"path"
	"strings"
	"unicode/utf8"

	"mstore/internal/lib/fault"
	"mstore/internal/net/hub"
	"mstore/internal/repo"
	"mstore/merkle"
)

// shownBytes is how much of a file a page shows.
const shownBytes = 256 << 10

// A fileView is a stored file as a page shows it. Only Markdown becomes markup, and all else is text.
type fileView struct {
	repo.File
	Version    resolvedVersion
	Unreadable bool
	Binary     bool
	Shown      int64 // bytes
	Text       string
	Markup     template.HTML // if it is rendered; Text is then its front matter
}

// readStart returns a file with up to shownBytes of its data, or nil if the version has no such file.
func (s *Site) readStart(ctx context.Context, root merkle.ID, name string) (*repo.File, []byte, error) {
	view := repo.Of(s.store).View(ctx)
	f, found, err := view.FileAt(root, name)
	if !found {
		return nil, nil, err
	}
	data := make([]byte, min(f.Size, shownBytes))
	body := s.files.Open(ctx, view, f, 0, int64(len(data)))
	defer body.Close()
	_, err = io.ReadFull(body, data)
	return &f, data, err
}

// viewFile returns nil if the version has no such file.
func (s *Site) viewFile(ctx context.Context, v resolvedVersion, name string, rendered bool) (*fileView, error) {
	f, data, err := s.readStart(ctx, v.Root, name)
	if f == nil || err != nil {
		return nil, err
	}
	view := &fileView{File: *f, Version: v, Shown: int64(len(data)), Binary: bytes.IndexByte(data, 0) >= 0}
	if view.Binary {
		return view, nil
	}
	for cut := 1; cut < utf8.UTFMax && view.Shown < f.Size; cut++ { // the cut may have split a character
		if last, _ := utf8.DecodeLastRune(data); last == utf8.RuneError {
			data = data[:len(data)-1]
		}
	}
	view.Text = strings.TrimPrefix(string(data), "\ufeff")
	if rendered && strings.EqualFold(path.Ext(name), ".md") {
		s.markdown.Lock()
		defer s.markdown.Unlock()
		front, body := cutFrontMatter(view.Text)
		if view.Markup = renderMarkdown(body, func(target string) string { return v.FilePage(path.Join(path.Dir(name), target)) }); view.Markup != "" {
			view.Text = front
		}
	}
	return view, nil
}

// FilePage returns the address of the page of one of the version's files.
func (v resolvedVersion) FilePage(name string) string {
	return link("file", "ref", v.Ref(), "path", name)
}

// Download returns the Hub API's address of a file, which sends it as an attachment that nothing runs.
func (v resolvedVersion) Download(name string) string {
	return (&url.URL{Path: "/" + v.Model + "/resolve/" + hub.CommitOf(v.Root) + "/" + name}).EscapedPath()
}

func (s *Site) file(r *http.Request) ([]byte, error) {
	query := r.URL.Query()
	v, err := s.resolve(r.Context(), query.Get("ref"))
	if err != nil {
		return nil, err
	}
	name := query.Get("path")
	view, err := s.viewFile(r.Context(), v, name, !query.Has("source"))
	if err != nil {
		return nil, err
	} else if view == nil {
		p := problem{Title: "Not found", Why: v.Ref() + " has no file " + name, Near: []anchor{{"the files that it has", link("version", "ref", v.Ref()) + "#files"}}}
		body, _ := render("problem", frameFor(r, p.Title), p)
		return body, fault.Errorf(fault.ErrNotFound, "%s has no such file", v.Ref())
	}
	return render("file", frameFor(r, name+" · "+v.Ref(), v.crumbs()...), view)
}
