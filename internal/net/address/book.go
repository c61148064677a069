package address

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/text"
)

// A Named is a remote that the user has given a name, with the options that go with it.
type Named struct {
	Name      string `json:"name"`
	Location  string `json:"location"`
	RSH       string `json:"rsh,omitempty"`
	RemoteBin string `json:"remote_bin,omitempty"`
	CAFile    string `json:"ca_file,omitempty"`
	TokenFile string `json:"token_file,omitempty"`
	BWLimit   string `json:"bwlimit,omitempty"`
}

// A Book is the named remotes in one file.
type Book struct {
	Remotes []Named `json:"remotes"`
	path    string
}

var namePattern = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]*$`)

// IsName reports whether an argument could be a remote's name. No location could.
func IsName(arg string) bool { return namePattern.MatchString(arg) }

// ReadBook reads the file at path. One that does not exist is empty.
func ReadBook(path string) (*Book, error) {
	b := &Book{Remotes: []Named{}, path: path}
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return b, nil
	} else if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(data, b); err != nil {
		return nil, fault.WithHint(fmt.Errorf("%s: %w", path, err), "correct the file, or delete it and add the remotes again")
	}
	return b, nil
}

// Find returns the remote of that name, or nil.
func (b *Book) Find(name string) *Named {
	if i := slices.IndexFunc(b.Remotes, func(n Named) bool { return n.Name == name }); i >= 0 {
		return &b.Remotes[i]
	}
	return nil
}

// Resembling returns a remote that the user may have meant by a location which is not
// in the book: its location is a slip of the hand away, or a folder is called by its name.
func (b *Book) Resembling(location string) *Named {
	const maxSlips = 2
	if slices.ContainsFunc(b.Remotes, func(n Named) bool { return n.Location == location }) {
		return nil
	}
	for i, n := range b.Remotes {
		calledByName := IsPath(location) && text.Distance(filepath.Base(location), n.Name) <= min(maxSlips, len(n.Name)/4)
		if calledByName || text.Distance(location, n.Location) <= maxSlips {
			return &b.Remotes[i]
		}
	}
	return nil
}

// Add saves a new remote. Local paths are saved as absolute ones.
func (b *Book) Add(n Named) error {
	if !IsName(n.Name) {
		return fault.Errorf(fault.ErrUsage, "%q is not a name for a remote: use letters, digits, '_', '.' and '-'", n.Name)
	}
	if b.Find(n.Name) != nil {
		return fault.WithHint(fault.Errorf(fault.ErrConflict, "there is a remote called %s already", n.Name), "remove it first: mstore remote rm "+n.Name)
	}
	addr, err := Parse(n.Location)
	if err != nil {
		return err
	}
	paths := []*string{&n.CAFile, &n.TokenFile}
	if addr.Kind == Folder {
		paths = append(paths, &n.Location)
	}
	for _, path := range paths {
		if *path != "" {
			if *path, err = filepath.Abs(*path); err != nil {
				return err
			}
		}
	}
	b.Remotes = append(b.Remotes, n)
	slices.SortFunc(b.Remotes, func(x, y Named) int { return strings.Compare(x.Name, y.Name) })
	return b.save()
}

// Remove forgets a remote.
func (b *Book) Remove(name string) error {
	if b.Find(name) == nil {
		return fault.WithHint(fmt.Errorf("there is no remote called %q", name), "`mstore remote ls` lists them")
	}
	b.Remotes = slices.DeleteFunc(b.Remotes, func(n Named) bool { return n.Name == name })
	return b.save()
}

func (b *Book) save() error {
	data, err := json.MarshalIndent(b, "", "  ")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(b.path), 0o700); err != nil {
		return err
	}
	temp := fmt.Sprintf("%s.%d", b.path, os.Getpid())
	defer os.Remove(temp)
	if err := os.WriteFile(temp, append(data, '\n'), 0o600); err != nil {
		return err
	}
	return os.Rename(temp, b.path)
}
