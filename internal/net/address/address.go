// Package address reads the locations of remotes, and keeps the user's names for them.
package address

import (
	"net/url"
	"path/filepath"
	"regexp"
	"strings"

	"mstore/internal/lib/fault"
)

// A Kind is a way to reach a store.
type Kind int

// The kinds.
const (
	Folder Kind = iota
	SSH
	HTTP
	S3
)

// An Address is a parsed location.
type Address struct {
	Kind Kind
	Host string // with any user
	Port string
	Path string

	text string
}

func (a Address) String() string { return a.text }

// IsPath reports whether an argument is a path by its looks alone.
func IsPath(arg string) bool {
	return strings.HasPrefix(arg, ".") || strings.HasPrefix(arg, "/") || filepath.IsAbs(arg)
}

var scpLike = regexp.MustCompile(`^([^/:@]+@)?(?:\[([^\]]+)\]|([^/:@\[]+)):(.*)$`)

// Parse reads a location. A folder must start with . or /, so that a mistyped name creates nothing.
func Parse(location string) (Address, error) {
	if IsPath(location) {
		return Address{Kind: Folder, Path: location, text: location}, nil
	}
	if strings.Contains(location, "://") {
		return parseURL(location)
	}
	if m := scpLike.FindStringSubmatch(location); m != nil {
		return Address{Kind: SSH, Host: m[1] + m[2] + m[3], Path: m[4], text: location}, nil
	}
	err := fault.Errorf(fault.ErrUsage, "there is no remote called %q", location)
	return Address{}, fault.WithHint(err, "`mstore remote ls` lists the names; write a folder as ./"+location+", and a host as HOST:PATH")
}

func parseURL(location string) (Address, error) {
	u, err := url.Parse(location)
	// The text is left out of these errors, since it may hold a secret.
	if err != nil || u.Host == "" {
		return Address{}, fault.Errorf(fault.ErrUsage, "the remote's URL is malformed")
	}
	_, hasPassword := u.User.Password()
	if hasPassword || u.RawQuery != "" || u.Fragment != "" {
		return Address{}, fault.Errorf(fault.ErrUsage, "a remote's URL takes no password, query or fragment")
	}
	if u.User != nil && u.Scheme != "ssh" {
		return Address{}, fault.WithHint(fault.Errorf(fault.ErrUsage, "a remote's URL takes no user or token"), "give a token with --token-file or MSTORE_TOKEN")
	}
	switch u.Scheme {
	case "http", "https":
		return Address{Kind: HTTP, text: location}, nil
	case "s3":
		return Address{Kind: S3, Path: location, text: location}, nil
	case "ssh":
		a := Address{Kind: SSH, Host: u.Hostname(), Port: u.Port(), Path: u.Path, text: location}
		if u.User != nil {
			a.Host = u.User.Username() + "@" + a.Host
		}
		if strings.HasPrefix(a.Path, "/~") {
			a.Path = a.Path[1:]
		}
		return a, nil
	}
	return Address{}, fault.Errorf(fault.ErrUsage, "mstore cannot reach %q URLs", u.Scheme)
}
