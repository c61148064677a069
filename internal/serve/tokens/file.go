package tokens

import (
	"bytes"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/gofrs/flock"

	"mstore/internal/lib/fault"
	"mstore/internal/repo/backend"
	"mstore/merkle"
)

const (
	fileFormat  = 1
	maxFileSize = 4 << 20
)

// A Token is an entry of a file, less its hash.
type Token struct {
	Name string `json:"name"`
	Scopes
	Created time.Time `json:"created"`
	Expires time.Time `json:"expires,omitzero"`
}

// Expired reports whether the token has stopped counting.
func (t Token) Expired(now time.Time) bool { return !t.Expires.IsZero() && !now.Before(t.Expires) }

var namePattern = regexp.MustCompile(`^\w[\w.@-]{0,63}$`)

func (t Token) check() error {
	switch {
	case !namePattern.MatchString(t.Name):
		return fault.Errorf(fault.ErrUsage, "a token's name is up to 64 letters, digits, '_', '.', '@' and '-', and starts with none of the last three")
	case !t.MaySome(Read):
		return fault.WithHint(fault.Errorf(fault.ErrUsage, "the token %s would allow nothing", t.Name), "give --read, --write or --delete")
	case t.Name == Anonymous && (t.MaySome(Write) || t.MaySome(Delete)):
		return fault.Errorf(fault.ErrUsage, "%s stands for everybody, and may only read", Anonymous)
	}
	return t.Validate()
}

// A secret has 256 random bits, so a fast hash without salt protects it.
type entry struct {
	Token
	Hash merkle.ID `json:"sha256,omitzero"`
}

// A File is the contents of a file of tokens.
type File struct {
	Format  int     `json:"mstore_tokens"`
	Entries []entry `json:"tokens"`
}

// Tokens returns the entries, the oldest first.
func (f *File) Tokens() []Token {
	list := []Token{}
	for _, e := range f.Entries {
		list = append(list, e.Token)
	}
	return list
}

func (f *File) indexOf(name string) int {
	return slices.IndexFunc(f.Entries, func(e entry) bool { return e.Name == name })
}

// Create adds a token, and returns its secret, which is kept nowhere. [Anonymous] has none.
func (f *File) Create(t Token) (secret string, err error) {
	if err := t.check(); err != nil {
		return "", err
	}
	if f.indexOf(t.Name) >= 0 {
		return "", fault.WithHint(fault.Errorf(fault.ErrConflict, "there is a token called %s already", t.Name), "choose another name, or revoke that token first")
	}
	e := entry{Token: t}
	if t.Name != Anonymous {
		var random [32]byte
		_, _ = rand.Read(random[:]) // never fails
		// Some Hugging Face clients accept no other prefix.
		secret = "hf_" + hex.EncodeToString(random[:])
		e.Hash = merkle.Sum([]byte(secret))
	}
	f.Entries = append(f.Entries, e)
	return secret, nil
}

// Revoke removes a token, and returns it.
func (f *File) Revoke(name string) (Token, error) {
	i := f.indexOf(name)
	if i < 0 { // the name is not repeated, since it may be a secret that was given by mistake
		return Token{}, fault.WithHint(fault.Errorf(fault.ErrNotFound, "no token has that name"), "`mstore token ls` lists the names")
	}
	revoked := f.Entries[i].Token
	f.Entries = slices.Delete(f.Entries, i, i+1)
	return revoked, nil
}

// parse refuses unknown fields, since one may be meant to limit a token.
func parse(data []byte) (*File, error) {
	var head struct {
		Format int `json:"mstore_tokens"`
	}
	// The decoder's message would quote the file, which may be one that holds a secret.
	if json.Unmarshal(data, &head) != nil || head.Format < 1 {
		return nil, errors.New("it is not a file of tokens")
	}
	if head.Format > fileFormat {
		return nil, fault.TooNew("it has format %d", head.Format)
	}
	f, decoder := new(File), json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(f); err != nil {
		return nil, err
	}
	names, hashes := map[string]bool{}, map[merkle.ID]bool{}
	for i, e := range f.Entries {
		if err := e.check(); err != nil {
			return nil, fmt.Errorf("entry %d: %s", i+1, err.Error())
		}
		if names[e.Name] || hashes[e.Hash] {
			return nil, fmt.Errorf("entry %d has the name or the hash of another", i+1)
		}
		if e.Hash.IsZero() != (e.Name == Anonymous) {
			return nil, fmt.Errorf("entry %d: every entry but %s has a sha256", i+1, Anonymous)
		}
		names[e.Name], hashes[e.Hash] = true, true
	}
	return f, nil
}

// ReadFile reads a file of tokens.
func ReadFile(path string) (*File, error) {
	f, err := readFile(path)
	if err != nil {
		return nil, fault.WithHint(fmt.Errorf("the tokens in %s: %w", path, err), "name a file that `mstore token create` has written, and that you may read")
	}
	return f, nil
}

func readFile(path string) (*File, error) {
	in, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err) // without the path
	}
	defer in.Close()
	data, err := io.ReadAll(io.LimitReader(in, maxFileSize+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxFileSize {
		return nil, errTooLarge
	}
	return parse(data)
}

var errTooLarge = errors.New("a file of tokens has at most 4 MiB")

// Update changes a file of tokens, which need not exist. Writers take turns, and a
// reader sees the old file or the new one.
func Update(path string, change func(*File) error) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	lock := flock.New(path + ".lock")
	if err := lock.Lock(); err != nil {
		return fault.WithHint(err, "keep the tokens in a folder that exists, and that you may write to")
	}
	defer lock.Close()
	f, err := ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		f, err = &File{Format: fileFormat}, nil
	}
	if err != nil {
		return err
	}
	if err := change(f); err != nil {
		return err
	}
	data, err := json.MarshalIndent(f, "", "  ")
	if err != nil {
		return err
	}
	if len(data) >= maxFileSize {
		return fault.WithHint(errTooLarge, "revoke the tokens that have expired")
	}
	return replace(path, append(data, '\n'))
}

// replace is durable, so that a power cut brings no revoked token back. The file keeps its mode.
func replace(path string, data []byte) error {
	temp, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	defer os.Remove(temp.Name())
	_, err = temp.Write(data)
	if old, statErr := os.Stat(path); statErr == nil {
		err = errors.Join(err, temp.Chmod(old.Mode().Perm()))
	}
	if err := errors.Join(err, temp.Sync(), temp.Close()); err != nil {
		return err
	}
	if err := os.Rename(temp.Name(), path); err != nil {
		return err
	}
	return backend.SyncDir(filepath.Dir(path))
}
