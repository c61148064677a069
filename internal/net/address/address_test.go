package address

import (
	"errors"
	"strings"
	"testing"

	"mstore/internal/lib/fault"
)

func TestParse(t *testing.T) {
	for location, want := range map[string]Address{
		"./a:b":                     {Kind: Folder, Path: "./a:b"},
		"gpu1:models":               {Kind: SSH, Host: "gpu1", Path: "models"},
		"me@gpu1:/my models/a:b":    {Kind: SSH, Host: "me@gpu1", Path: "/my models/a:b"},
		"[::1]:":                    {Kind: SSH, Host: "::1"},
		"ssh://me@gpu1:2222/~/x":    {Kind: SSH, Host: "me@gpu1", Port: "2222", Path: "~/x"},
		"ssh://gpu1/srv/my%20store": {Kind: SSH, Host: "gpu1", Path: "/srv/my store"},
		"https://gpu1/prefix":       {Kind: HTTP},
		"s3://bucket/prefix":        {Kind: S3, Path: "s3://bucket/prefix"},
	} {
		want.text = location
		if got, err := Parse(location); got != want || err != nil {
			t.Errorf("%s is %#v (%v)", location, got, err)
		}
	}
}

func TestRefusalsShowNoSecret(t *testing.T) {
	for _, location := range []string{"", "mistyped", "a/b", "ftp://host", "http://", "https://secret@host", "ssh://me:secret@host", "https://host?token=secret", "http://secret:%"} {
		if _, err := Parse(location); !errors.Is(err, fault.ErrUsage) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q gives %v", location, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("me@[::1]:path")
	f.Add("ssh://me@host:22/~/path")
	f.Fuzz(func(t *testing.T, location string) {
		if a, err := Parse(location); err == nil && (IsName(location) || (a.Kind == Folder) != IsPath(location)) {
			t.Fatalf("%q is taken for %#v", location, a)
		}
	})
}
