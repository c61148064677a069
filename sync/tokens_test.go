package sync

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	gosync "sync"
	"testing"
	"time"

	"mstore/internal/net/transport"
	"mstore/internal/net/wire"
	"mstore/internal/serve/tokens"
	"mstore/store"
)

// A team is a server with named tokens.
type team struct {
	*testing.T
	store     *store.Store
	file, url string
	secrets   map[string]string // by name
	log       lockedBuffer
}

type lockedBuffer struct {
	mu   gosync.Mutex
	text []byte
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.text = append(b.text, p...)
	return len(p), nil
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return string(b.text)
}

var onlyA, everyModel = []string{"a/*"}, []string{"*"}

// newTeam serves s. Its token "a" may do everything with a/*.
func newTeam(t *testing.T, s *store.Store) *team {
	m := &team{T: t, store: s, file: filepath.Join(t.TempDir(), "tokens")}
	m.secrets = map[string]string{"--token-file": "flag-wr1te", "--read-token-file": "flag-r3ad"}
	m.create(tokens.Token{Name: "a", Scopes: tokens.Scopes{Write: onlyA, Delete: onlyA}})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	m.must(err)
	opts := ServerOptions{TokensFile: m.file, WriteToken: "flag-wr1te", ReadToken: "flag-r3ad", Log: slog.New(slog.NewJSONHandler(&m.log, nil))}
	server, err := NewServer(t.Context(), s, listener, opts)
	m.must(err)
	ended := make(chan error)
	go func() { ended <- server.Serve(t.Context()) }()
	t.Cleanup(func() { m.must(<-ended) })
	m.url = "http://" + listener.Addr().String()
	return m
}

func (m *team) must(err error) {
	m.Helper()
	if err != nil {
		m.Fatal(err)
	}
}

func (m *team) create(token tokens.Token) {
	m.must(tokens.Update(m.file, func(f *tokens.File) (err error) {
		m.secrets[token.Name], err = f.Create(token)
		return err
	}))
}

func (m *team) revoke(name string) {
	m.must(tokens.Update(m.file, func(f *tokens.File) error {
		_, err := f.Revoke(name)
		return err
	}))
}

func (m *team) remote(token string) *Remote {
	r, err := Open(m.url, RemoteOptions{Token: m.secrets[token]})
	m.must(err)
	m.Cleanup(func() { _ = r.Close() })
	return r
}

func (m *team) open(token, method, path string, body io.Reader, header ...string) *http.Response {
	req, err := http.NewRequestWithContext(m.Context(), method, m.url+path, body)
	m.must(err)
	if secret := m.secrets[token]; secret != "" {
		req.Header.Set("Authorization", "Bearer "+secret)
	}
	for pair := range slices.Chunk(header, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	response, err := http.DefaultClient.Do(req)
	m.must(err)
	return response
}

const syncType = "application/vnd.mstore.sync"

// A probe is one request: to a route such as "GET /", or of the protocol.
type probe struct {
	route   string
	message any
	frames  []dataFrame
}

func (p probe) body() []byte {
	var body bytes.Buffer
	w := wire.NewWriter(&body)
	_ = wire.Send(w, p.message)
	for _, c := range p.frames {
		_ = c.write(w)
	}
	_ = w.End()
	return body.Bytes()
}

// An answer is all that a client learns from a probe, but for time.
type answer struct {
	refused bool
	text    string
}

func (m *team) try(token string, p probe) answer {
	method, path, isRoute := strings.Cut(p.route, " ")
	var response *http.Response
	if isRoute {
		response = m.open(token, method, path, strings.NewReader("paths=config.json"), "Content-Type", "application/x-www-form-urlencoded")
	} else {
		response = m.open(token, http.MethodPost, transport.Route+p.route, bytes.NewReader(p.body()), "Content-Type", syncType)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	m.must(err)
	for bytes.HasPrefix(body, []byte("A\x00")) { // signs of life
		body = body[2:]
	}
	a := answer{refused: response.StatusCode == http.StatusUnauthorized || response.StatusCode == http.StatusForbidden}
	if isRoute {
		a.refused = a.refused || strings.Contains(response.Header.Get(transport.RefusalHeader), "may not read")
	} else {
		a.refused = a.refused || errors.Is(wire.NewReader(bytes.NewReader(body)).Drain(), store.ErrDenied)
		body = bytes.ReplaceAll(body, []byte("A\x00Z\x00"), []byte("Z\x00"))
	}
	if counts, err := wire.Receive[byteCounts](wire.NewReader(bytes.NewReader(body))); p.route == "measure" && err == nil {
		// A stored copy's frame is counted a few bytes apart from one that is coded anew.
		body = fmt.Append(nil, counts.DeltaPlain, counts.AlonePlain, counts.DeltaSent>>10, counts.AloneSent>>10)
	}
	response.Header.Del("Date")
	a.text = strings.ReplaceAll(fmt.Sprintf("%s %v %q", response.Status, response.Header, body), m.url, "")
	if isRoute && strings.Contains(a.text, `id=\"pending\"`) { // the page's task is still at work
		return m.try(token, p)
	}
	return a
}

func TestLosingATokenEndsItsRequests(t *testing.T) {
	s := newStore(t)
	dir := t.TempDir()
	const size = 256 << 20 // more than sockets buffer
	err := errors.Join(os.WriteFile(filepath.Join(dir, "big"), nil, 0o600), os.Truncate(filepath.Join(dir, "big"), size))
	if err != nil {
		t.Fatal(err)
	}
	root := add(t, s, dir, "a/m").Root
	m := newTeam(t, s)
	m.create(tokens.Token{Name: "brief", Scopes: tokens.Scopes{Write: onlyA}})
	expire := func(name string) {
		m.must(tokens.Update(m.file, func(f *tokens.File) error {
			f.Entries[len(f.Entries)-1].Expires = time.Now()
			return nil
		}))
	}
	for _, c := range []struct {
		token string
		lose  func(string)
	}{{"a", m.revoke}, {"brief", expire}} {
		// Each has begun its reply. The download's client takes nothing more, and the upload's sends nothing more.
		wait := m.open(c.token, http.MethodPost, transport.Route+"wait", bytes.NewReader(probe{message: waitRequest{"a/m", root, true}}.body()), "Content-Type", syncType)
		download := m.open(c.token, http.MethodGet, "/a/m/resolve/main/big", nil)
		ctx, stop := context.WithCancel(t.Context())
		uploaded := make(chan error)
		begun := make(chan none)
		go func() {
			_, err := m.remote(c.token).endpoint().receive(ctx, root, []chunkStream{func(ctx context.Context, _ func(*dataFrame) error) error {
				close(begun)
				<-ctx.Done()
				return nil
			}})
			uploaded <- err
		}()
		<-begun
		c.lose(c.token)
		if err := wire.NewReader(wait.Body).Drain(); err == nil {
			t.Errorf("%s: the wait ends as usual", c.token)
		}
		for _, path := range []string{"/a/m/resolve/main/big", "/sync/v1/receive"} {
			m.awaitLog(c.token, path)
		}
		if n, err := io.Copy(io.Discard, download.Body); err == nil || n == size {
			t.Errorf("%s: the download gets %d bytes (%v)", c.token, n, err)
		}
		stop()
		if err := <-uploaded; err == nil {
			t.Errorf("%s: the upload succeeds", c.token)
		}
		_, _ = wait.Body.Close(), download.Body.Close()
	}
}

// awaitLog waits until a request has ended. It gives up before the server would drop a silent client anyway.
func (m *team) awaitLog(token, path string) {
	for end := time.Now().Add(45 * time.Second); time.Now().Before(end); time.Sleep(10 * time.Millisecond) {
		for line := range strings.Lines(m.log.String()) {
			if strings.Contains(line, `"path":"`+path+`"`) && (strings.Contains(line, `"token":"`+token+`"`) || strings.Contains(line, "revoked") && token == "a") {
				return
			}
		}
	}
	m.Fatalf("%s still has a request to %s", token, path)
}

func TestRequestInPartsIsOneTokens(t *testing.T) {
	m := newTeam(t, newStore(t))
	body := probe{message: none{}}.body()
	send := func(token, part string, data []byte) int {
		response := m.open(token, http.MethodPost, transport.Route+"models", bytes.NewReader(data), "Content-Type", syncType, "Mstore-Part", part)
		_ = response.Body.Close()
		return response.StatusCode
	}
	codes := []int{send("--token-file", "id 0 more", body[:1]), send("a", "id 1 last", body[1:]), send("--token-file", "id 1 last", body[1:])}
	if !slices.Equal(codes, []int{http.StatusNoContent, http.StatusConflict, http.StatusOK}) {
		t.Errorf("the statuses are %v", codes)
	}
}
