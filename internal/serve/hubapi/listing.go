package hubapi

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"mstore/internal/net/hub"
	"mstore/internal/repo"
	"mstore/internal/serve/httpd"
	"mstore/merkle"
)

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

// A sibling is a file in a repository's description.
type sibling struct {
	Name   string      `json:"rfilename"`
	BlobID string      `json:"blobId"`
	Size   int64       `json:"size"`
	LFS    *siblingLFS `json:"lfs,omitempty"`
}

type siblingLFS struct {
	SHA256      string `json:"sha256"`
	Size        int64  `json:"size"`
	PointerSize int    `json:"pointerSize"`
}

func siblingOf(e hub.Entry) sibling {
	if e.LFS == nil {
		return sibling{e.Path, e.OID, e.Size, nil}
	}
	return sibling{e.Path, e.OID, e.LFS.Size, &siblingLFS{e.LFS.OID, e.LFS.Size, e.LFS.PointerSize}}
}

func (c *request) info() error {
	record, view, err := c.open()
	if err != nil {
		return err
	}
	card, err := c.modelCard(view, record.Root)
	if err != nil {
		httpd.Failed(c.r, err) // the other files can be downloaded without it
	}
	withoutFiles, err := json.Marshal(struct {
		ID       string   `json:"id"`
		SHA      string   `json:"sha"`
		Modified string   `json:"lastModified"`
		Private  bool     `json:"private"`
		Gated    bool     `json:"gated"`
		Tags     []string `json:"tags"` // the Hub's topics, not revisions
		modelCard
		Siblings []sibling `json:"siblings"` // last, so that the files can be streamed into it
	}{
		ID: c.model.Name, SHA: c.commitOf(record.Root), Modified: dateOf(record.Created),
		Tags: []string{}, modelCard: card, Siblings: []sibling{},
	})
	if err != nil {
		return err
	}
	return c.replyJSON(func(out *jsonReply) error {
		out.text(strings.TrimSuffix(string(withoutFiles), "]}"))
		for f, err := range view.Files(record.Root, "") {
			if err != nil {
				return err
			}
			if !writeItem(out, siblingOf(fileEntry(f))) {
				break
			}
		}
		out.text("]}")
		return nil
	})
}

func (c *request) tree() error {
	record, view, err := c.open()
	if err != nil {
		return err
	}
	recursive, _ := strconv.ParseBool(c.r.URL.Query().Get("recursive"))
	prefix := strings.TrimPrefix(strings.TrimSuffix(c.path, "/")+"/", "/")
	return replyList(c, func(add func(hub.Entry) bool) error {
		previous := ""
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
				depth++
				if (recursive || depth == 1) && !strings.HasPrefix(previous, f.Path[:i+1]) {
					add(folderEntry(record.Root, f.Path[:i]))
				}
			}
			previous = f.Path
			if (recursive || depth == 0) && !add(fileEntry(f)) {
				break
			}
		}
		if previous == "" && prefix != "" {
			return notFound(hub.EntryNotFound, "this version of %s has no folder %.200s", c.model.Name, c.path)
		}
		return nil
	})
}
