package tokens

import (
	"context"
	"io/fs"
	"os"
	"slices"
	"sync"
	"time"

	"mstore/internal/lib/poll"
	"mstore/merkle"
)

// A Follower gives grants by what a file of tokens says now. It is safe for concurrent use.
type Follower struct {
	path    string
	changes *poll.Poller[struct{}, state]

	mu      sync.Mutex
	info    fs.FileInfo // of the file that entries came from; nil if it could not be read
	readAt  time.Time
	entries map[merkle.ID]Token // by hash, which is zero for Anonymous
}

// Follow fails unless the file can be read.
func Follow(path string) (*Follower, error) {
	f := &Follower{path: path}
	f.changes = poll.New(250*time.Millisecond, func(context.Context, struct{}, state) state { return f.state() })
	_, err := f.current()
	return f, err
}

// A state differs from the one before whenever some secret may allow something else.
type state struct {
	readAt  time.Time
	expired int
}

func (f *Follower) state() state {
	_, _ = f.current() // a failure counts as a reading
	f.mu.Lock()
	defer f.mu.Unlock()
	s, now := state{readAt: f.readAt}, time.Now()
	for _, token := range f.entries {
		if token.Expired(now) {
			s.expired++
		}
	}
	return s
}

// Until returns nil once done reports true. It asks soon, and again whenever the
// file may have changed or a token has expired. All callers share one look at the file.
func (f *Follower) Until(ctx context.Context, done func() bool) error {
	_, err := f.changes.Until(ctx, struct{}{}, func(state) bool { return done() })
	return err
}

// current returns a map that never changes.
func (f *Follower) current() (map[merkle.ID]Token, error) {
	info, _ := os.Stat(f.path) // reading says what is wrong
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.isUnchanged(info) {
		return f.entries, nil
	}
	f.info, f.readAt = nil, time.Now()
	file, err := ReadFile(f.path)
	if err != nil {
		return nil, err
	}
	f.info, f.entries = info, make(map[merkle.ID]Token, len(file.Entries))
	for _, e := range file.Entries {
		f.entries[e.Hash] = e.Token
	}
	return f.entries, nil
}

func (f *Follower) isUnchanged(info fs.FileInfo) bool {
	const tick = 2 * time.Second // of the coarsest clock that a file system has
	if info == nil || f.info == nil || !os.SameFile(info, f.info) || info.Size() != f.info.Size() {
		return false
	}
	// A file that was read within a tick of its change may have changed again, and look the same.
	return info.ModTime().Equal(f.info.ModTime()) && f.readAt.Sub(info.ModTime()).Abs() > tick
}

// Grant returns what a secret allows, which includes what everybody may read. The secret
// may be empty or wrong. It fails while the file cannot be read.
func (f *Follower) Grant(secret string) (*Grant, error) {
	entries, err := f.current()
	if err != nil {
		return nil, err
	}
	g, now := &Grant{Name: Anonymous}, time.Now()
	if everybody := entries[merkle.ID{}]; !everybody.Expired(now) {
		g.Read = everybody.Read
	}
	// The time that a look-up takes depends on the hash, which tells nothing of a secret.
	hash := merkle.Sum([]byte(secret))
	token, known := entries[hash]
	switch {
	case secret == "":
	case !known:
		g.Problem = "the token is wrong, or has been revoked"
	case token.Expired(now):
		g.Name, g.Problem = token.Name, "the token expired at "+token.Expires.UTC().Format(time.RFC3339)
	default:
		g.Name, g.Hash = token.Name, hash
		g.Scopes = Scopes{slices.Concat(token.Read, g.Read), token.Write, token.Delete}
	}
	return g, nil
}
