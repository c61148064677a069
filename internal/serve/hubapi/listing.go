package hubapi

import (
	"encoding/hex"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"mstore/internal/net/hub"
	"mstore/internal/repo"
	"mstore/merkle"
)

// maxForm bounds the body of a paths-info request.
const maxForm = 4 << 20

// fileEntry presents every file as one in LFS, whose hash is the SHA-256 that the tree has.
func fileEntry(f repo.File) hub.Entry {
	pointer := fmt.Sprintf("version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize %d\n", f.SHA256, f.Size)
	lfs := &hub.LFS{OID: f.SHA256.String(), Size: f.Size, PointerSize: len(pointer)}
	return hub.Entry{Type: hub.TypeFile, OID: gitHash(pointer), Size: f.Size, LFS: lfs, Path: f.Path}
}

// folderEntry has a hash that is merely unique: a version's tree has no node for a folder.
func folderEntry(root merkle.ID, path string) hub.Entry {
	return hub.Entry{Type: hub.TypeFolder, OID: gitHash(root.String() + "/" + path), Path: path}
}

func gitHash(content string) string {
	h := hub.NewGitHash(int64(len(content)))
	h.Write([]byte(content))
	return hex.EncodeToString(h.Sum(nil))
}

func (c *call) info() error {
	type siblingLFS struct {
		SHA256      string `json:"sha256"`
		Size        int64  `json:"size"`
		PointerSize int    `json:"pointerSize"`
	}
	type sibling struct {
		Name   string     `json:"rfilename"`
		BlobID string     `json:"blobId"`
		Size   int64      `json:"size"`
		LFS    siblingLFS `json:"lfs"`
	}
	record, view, err := c.open()
	if err != nil {
		return err
	}
	siblings := []sibling{}
	for f, err := range view.Files(record.Root, "") {
		if err != nil {
			return err
		}
		e := fileEntry(f)
		siblings = append(siblings, sibling{e.Path, e.OID, e.Size, siblingLFS{e.LFS.OID, e.Size, e.LFS.PointerSize}})
	}
	return reply(c.w, http.StatusOK, struct {
		ID       string    `json:"id"`
		SHA      string    `json:"sha"`
		Modified string    `json:"lastModified"`
		Private  bool      `json:"private"`
		Gated    bool      `json:"gated"`
		Tags     []string  `json:"tags"` // the Hub's topics, not revisions
		Siblings []sibling `json:"siblings"`
	}{ID: c.model.Name, SHA: hub.CommitOf(record.Root), Modified: dateOf(record.Created), Tags: []string{}, Siblings: siblings})
}

func (c *call) tree() error {
	record, view, err := c.open()
	if err != nil {
		return err
	}
	recursive, _ := strconv.ParseBool(c.r.URL.Query().Get("recursive"))
	prefix := strings.TrimPrefix(strings.TrimSuffix(c.path, "/")+"/", "/")
	entries, previous := []hub.Entry{}, ""
	for f, err := range view.Files(record.Root, prefix) {
		if err != nil {
			return err
		}
		if !strings.HasPrefix(f.Path, prefix) {
			break
		}
		// The files of a folder are neighbours, so it is new if the last file was not in it.
		depth := 0
		for i := len(prefix); i < len(f.Path); i++ {
			if f.Path[i] != '/' {
				continue
			}
			if depth++; (recursive || depth == 1) && !strings.HasPrefix(previous, f.Path[:i+1]) {
				entries = append(entries, folderEntry(record.Root, f.Path[:i]))
			}
		}
		if previous = f.Path; recursive || depth == 0 {
			entries = append(entries, fileEntry(f))
		}
	}
	if len(entries) == 0 && prefix != "" {
		return notFound(hub.EntryNotFound, "this version of %s has no folder %.200s", c.model.Name, c.path)
	}
	return reply(c.w, http.StatusOK, entries)
}

// pathsInfo leaves out the paths that do not exist.
func (c *call) pathsInfo() error {
	c.r.Body = http.MaxBytesReader(c.w, c.r.Body, maxForm)
	if err := c.r.ParseForm(); err != nil || !c.r.PostForm.Has("paths") {
		return &refusal{http.StatusBadRequest, "", fmt.Sprintf("send a form of at most %d bytes, with the field paths", maxForm)}
	}
	record, view, err := c.open()
	if err != nil {
		return err
	}
	entries := []hub.Entry{}
	for _, path := range c.r.PostForm["paths"] {
		path = strings.TrimSuffix(path, "/")
		f, isFile, err := view.FileAt(record.Root, path)
		if err == nil && !isFile {
			f, _, err = view.FileAt(record.Root, path+"/")
		}
		switch {
		case err != nil:
			return err
		case isFile:
			entries = append(entries, fileEntry(f))
		case strings.HasPrefix(f.Path, path+"/"):
			entries = append(entries, folderEntry(record.Root, path))
		}
	}
	return reply(c.w, http.StatusOK, entries)
}
