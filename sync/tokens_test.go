package sync

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	gosync "sync"
	"testing"
	"time"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/net/transport"
	"mstore/internal/net/wire"
	"mstore/internal/repo"
	"mstore/internal/serve/tokens"
	"mstore/internal/testkit/modeltest"
	"mstore/merkle"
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

// A known is what a client may have heard of a version: every hash, and even its tree.
type known struct {
	ref      string
	root     merkle.ID
	tree     *merkle.Version
	nodes    merkle.NodeMap
	tensors  []tensorRef
	wants    []want
	sketches [][]byte
}

func know(t *testing.T, s *store.Store, ref string) known {
	v, err := s.Version(t.Context(), ref)
	if err != nil {
		t.Fatal(err)
	}
	k, view := known{ref: ref, root: v.Root}, repo.Of(s).View(t.Context())
	if k.tree, k.nodes, err = merkle.Check(view, v.Root); err != nil {
		t.Fatal(err)
	}
	for _, tensor := range k.tree.Sets[0].Tensors {
		k.tensors = append(k.tensors, tensorRef{tensor.ID, k.tree.Sets[0].Name, tensor.Name})
		k.wants = append(k.wants, want{ID: tensor.Chunks[0].ID, Size: tensor.Chunks[0].Size, Type: codec.TypeOf(tensor.DType)})
		if sketch, _ := view.Sketch(tensor.ID); sketch != nil {
			k.sketches = append(k.sketches, sketch.Encode())
		}
	}
	return k
}

func (k known) name() string { return strings.Split(k.ref, ":")[0] }

// A need is what a probe should take, written down apart from the server's own table.
type need struct {
	right tokens.Right
	on    string // a model, "some" or "all"
}

type ratedProbe struct {
	probe
	need
}

// probes returns every request and route, about the version k, and with own as one that the client has.
// None of them changes a name.
func probes(k, own known) (all []ratedProbe) {
	name, root, methods := k.name(), k.root, chunk.MethodsOf(chunk.Format)
	read, write, remove := need{tokens.Read, name}, need{tokens.Write, name}, need{tokens.Delete, name}
	some, whole := need{tokens.Read, "some"}, need{tokens.Read, "all"}
	add := func(n need, route string, message any, frames ...dataFrame) {
		all = append(all, ratedProbe{probe{route, message, frames}, n})
	}
	var nodes, chunks, tensors, files []merkle.ID
	nodes = slices.SortedFunc(maps.Keys(k.nodes), merkle.ID.Compare)
	for i, w := range k.wants {
		chunks, tensors = append(chunks, w.ID), append(tensors, k.tensors[i].ID)
	}
	for _, f := range k.tree.Files {
		files = append(files, f.SHA256)
	}
	against, derived := slices.Clone(own.wants), slices.Clone(own.wants)
	var based []basedTensor
	for i := range against {
		against[i].Base, derived[i].Derive = k.wants[i].ID, true
		based = append(based, basedTensor{ID: own.tensors[i].ID})
	}
	lacking := commitRequest{Offer: offer{Root: merkle.Sum(nil), Name: name}}
	part := partName{"probe of " + name, k.ref, 0, 2}

	add(read, "resolve", resolveRequest{k.ref})
	add(read, "resolve", resolveRequest{name + "@" + root.String()})
	add(need{tokens.Read, own.name()}, "resolve", resolveRequest{own.name() + "@" + root.String()})
	add(read, "wait", waitRequest{Ref: name})
	add(read, "greet", greetRequest{Root: root, Name: name})
	add(need{tokens.Read, "a/new"}, "greet", greetRequest{Root: root, Name: "a/new", Base: root})
	add(write, "offer", greetRequest{Root: root, Name: name})
	add(read, "versions", listRequest{name})
	add(read, "verify", verifyRequest{k.ref})
	add(whole, "verify", verifyRequest{})
	add(write, "scrub", verifyRequest{k.ref})
	add(need{tokens.Write, "all"}, "scrub", verifyRequest{})
	add(write, "commit", lacking)
	add(write, "join", part)
	add(write, "part", partRequest{Commit: lacking, Part: part})
	add(remove, "remove", removeRequest{Refs: []string{k.ref}, DryRun: true})
	add(remove, "prune", pruneRequest{Name: name, KeepLast: 1, DryRun: true})
	add(need{tokens.Delete, "all"}, "gc", gcRequest{DryRun: true})
	add(whole, "usage", listRequest{own.name()})
	add(some, "models", none{})
	add(some, "groups", none{})
	add(some, "nodes", idList{[]merkle.ID{root}})
	add(some, "nodes", idList{tensors})
	add(some, "holds", holdsRequest{Nodes: nodes, Chunks: chunks})
	add(some, "holds", holdsRequest{Files: files, Model: name})
	add(some, "holds", holdsRequest{Files: files, Origins: slices.Repeat([]fileOrigin{{name, root, true}}, len(files))})
	add(some, "survey", surveyRequest{Tensors: k.tensors})
	add(some, "survey", surveyRequest{Tensors: own.tensors})
	add(some, "survey", surveyRequest{[]merkle.ID{root}, own.tensors, methods})
	add(some, "sketches", idList{tensors})
	add(some, "match", matchRequest{k.sketches, k.tensors[0].Set, k.tensors[0].Name})
	add(some, "derive", deriveRequest{own.root, []merkle.ID{root}, methods, based})
	add(some, "derive", deriveRequest{root, []merkle.ID{own.root}, methods, based})
	for _, route := range []string{"send", "measure"} {
		for _, w := range k.wants[:3] { // one at a time, since an error may overtake the chunks before it
			add(some, route, sendRequest{Wants: []want{w}, Methods: methods})
		}
		add(some, route, sendRequest{Wants: against, Methods: methods})
		add(some, route, sendRequest{Wants: derived, Methods: methods, Root: own.root, Source: root})
	}
	add(need{tokens.Write, "some"}, "receive", receiveRequest{root})

	add(need{}, "GET /healthz", nil)
	add(whole, "GET /metrics", nil)
	for _, route := range []string{"/", "/-/diff", "/-/progress?of=sizes&key=first", "/-/progress?of=contents&key=" + root.String(), "/nothing"} {
		add(some, "GET "+route, nil)
	}
	api := "/api/models/" + name
	for _, route := range []string{
		"GET /-/model?name=" + name, "GET /-/version?ref=" + k.ref, "GET /-/diff?b=" + k.ref + "&a=" + k.ref,
		"GET " + api, "GET " + api + "/refs", "GET " + api + "/auth-check", "GET " + api + "/revision/v1", "GET " + api + "/commits/main",
		"GET " + api + "/tree/main", "POST " + api + "/paths-info/main", "GET /" + name + "/resolve/main/config.json", "HEAD /" + name + "/resolve/v1/config.json",
	} {
		add(read, route, nil)
	}
	add(need{tokens.Read, own.name()}, "GET /"+own.name()+"/resolve/"+root.String()[:40]+"/config.json", nil)
	return all
}

func TestEveryRequestIsClassifiedAndProbed(t *testing.T) {
	s := newStore(t)
	add(t, s, modeltest.New(1, 1, 4).Dir(t), "a/m:v1")
	k := know(t, s, "a/m:v1")
	for name := range routes() {
		if _, classified := rules[name]; !classified {
			t.Errorf("the request %s needs a line in rules", name)
		}
		if !slices.ContainsFunc(probes(k, k), func(p ratedProbe) bool { return p.route == name }) {
			t.Errorf("the request %s needs a line in probes", name)
		}
	}
	if len(rules) != len(routes()) {
		t.Errorf("there are %d rules for %d requests", len(rules), len(routes()))
	}
	for _, scopes := range []tokens.Scopes{{Write: onlyA, Delete: onlyA}, {Write: everyModel}, {Delete: everyModel}} {
		if err := checkClassified(tokens.With(t.Context(), &tokens.Grant{Scopes: scopes}), "new"); !errors.Is(err, store.ErrDenied) {
			t.Errorf("with %v, a request without a rule gives %v", scopes, err)
		}
	}
}

func TestEveryRequestWithEveryKindOfToken(t *testing.T) {
	s := newStore(t)
	for i, ref := range []string{"a/m:v1", "b/m:v1", "open/m:v1"} {
		add(t, s, modeltest.New(uint64(i), 1, 4).Dir(t), ref)
	}
	m := newTeam(t, s)
	for name, scopes := range map[string]tokens.Scopes{
		"read-a": {Read: onlyA}, "write-a": {Write: onlyA}, "delete-a": {Delete: onlyA}, "revoked": tokens.Everything(),
		"read-all": {Read: everyModel}, "write-all": {Write: everyModel}, "admin": tokens.Everything(), "mixed": {Read: everyModel, Write: onlyA},
	} {
		m.create(tokens.Token{Name: name, Scopes: scopes})
	}
	m.create(tokens.Token{Name: "expired", Scopes: tokens.Everything(), Expires: time.Now()})
	m.revoke("revoked")
	m.secrets["wrong"] = "hf_wr0ng"
	// The first letters of the models that each may read, write and delete.
	rights := map[string][3]string{
		"": {}, "wrong": {}, "revoked": {}, "expired": {},
		"read-a": {"a"}, "write-a": {"a", "a"}, "delete-a": {"a", "", "a"}, "a": {"a", "a", "a"}, "mixed": {"*", "a"},
		"read-all": {"*"}, "write-all": {"*", "*"}, "admin": {"*", "*", "*"}, "--read-token-file": {"*"}, "--token-file": {"*", "*", "*"},
	}
	own, tried := know(t, s, "a/m:v1"), 0
	tryAll := func(ref, open string) {
		for token, letters := range rights {
			letters[0] += open
			for _, p := range probes(know(t, s, ref), own) {
				has := map[tokens.Right]string{"": "*", tokens.Read: letters[0], tokens.Write: letters[1], tokens.Delete: letters[2]}[p.right]
				allowed := strings.Contains(has, "*") || p.on == "some" && has != "" || p.on != "all" && strings.Contains(has, p.on[:1])
				if a := m.try(token, p.probe); a.refused == allowed {
					t.Errorf("%q asks %s about %s, and hears %.300s", token, p.route, ref, a.text)
				}
				tried++
			}
		}
	}
	tryAll("a/m:v1", "")
	tryAll("b/m:v1", "")
	m.create(tokens.Token{Name: tokens.Anonymous, Scopes: tokens.Scopes{Read: []string{"open/*"}}})
	tryAll("b/m:v1", "o")
	tryAll("open/m:v1", "o")
	t.Logf("%d requests", tried)

	for token, want := range map[string]bool{"": true, "wrong": true, "read-a": false} {
		if a := m.try(token, probe{route: "GET /login"}); a.refused != want {
			t.Errorf("%q logs in, and hears %.300s", token, a.text)
		}
	}
	log := m.log.String()
	for line := range strings.Lines(log) {
		var entry struct{ Token string }
		if err := json.Unmarshal([]byte(line), &entry); err != nil || rights[entry.Token] == [3]string{} && entry.Token != tokens.Anonymous && entry.Token != "expired" {
			t.Fatalf("the log has %s", line)
		}
	}
	for name, secret := range m.secrets {
		if secret != "" && strings.Contains(log, secret) || rights[name][0] != "" && !strings.Contains(log, `"token":"`+name+`"`) {
			t.Errorf("the log has the secret of %s, or lacks its name", name)
		}
	}
}

// relativesOf returns the files of versions that a store keeps against base, in each way that it has.
func relativesOf(t *testing.T, base modeltest.Model) map[string]string {
	return map[string]string{
		"a/tuned:v1": base.Tune(1, 2e-4).Dir(t), "a/turned:v1": base.Transposed().Dir(t),
		"a/quantised:v1": base.QuantisedDir(t, modeltest.Q8), "a/merged:v1": base.Merged(1, 2).Dir(t),
	}
}

// withHiddenBase returns a store whose models in a/ are deltas and recipes against b/secret.
func withHiddenBase(t *testing.T, base modeltest.Model) (s *store.Store, files map[string]string) {
	s, files = newStore(t), relativesOf(t, base)
	add(t, s, base.Dir(t), "b/secret:v1")
	for _, ref := range slices.Sorted(maps.Keys(files)) {
		add(t, s, files[ref], ref)
	}
	if _, err := s.Optimize(t.Context(), store.OptimizeOptions{Names: []string{"a/merged"}}); err != nil {
		t.Fatal(err)
	}
	secret, view := know(t, s, "b/secret:v1"), repo.Of(s).View(t.Context())
	for ref := range files {
		restsOnSecret := func(w want) bool {
			copies, _ := view.Predicted(w.ID)
			if delta, err := view.Shallowest(w.ID); err == nil && ref == "a/tuned:v1" {
				copies = append(copies, *delta)
			}
			return len(copies) > 0 && slices.ContainsFunc(secret.wants, func(b want) bool { return b.ID == copies[0].Base() })
		}
		if !slices.ContainsFunc(know(t, s, ref).wants, restsOnSecret) {
			t.Fatalf("%s is not stored against b/secret", ref)
		}
	}
	return s, files
}

func secretModel() modeltest.Model { return modeltest.New(1, 2, 256).Rounded() }

// framesOf returns a version's first chunks as a store sends them to one who has base.
func framesOf(t *testing.T, s *store.Store, k, base known) (frames []dataFrame) {
	p, req := peerOf(t.Context(), s), sendRequest{Wants: slices.Clone(k.wants), Methods: chunk.MethodsOf(chunk.Format)}
	for i, w := range req.Wants {
		if copies, _ := derivedCopies(p.copies, w.ID, req.Methods); len(copies) > 0 {
			req.Wants[i].Copy = keyOf(&copies[0])
		} else {
			req.Wants[i].Base = base.wants[i].ID
		}
	}
	err := p.send(req)(t.Context(), func(c *dataFrame) error {
		frames = append(frames, dataFrame{Encoded: c.Encoded})
		frames[len(frames)-1].Payload = slices.Clone(c.Payload)
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return slices.DeleteFunc(frames, func(c dataFrame) bool { return c.Base.IsZero() })
}

// Whatever the token asks, a store with b/ answers byte for byte as one that has never had it.
func TestScopedTokenCannotTellThatOtherModelsExist(t *testing.T) {
	with, files := withHiddenBase(t, secretModel())
	secret := know(t, with, "b/secret:v1")
	for _, ref := range slices.Sorted(maps.Keys(files)) {
		t.Run(ref, func(t *testing.T) {
			// The token has one model, which is all that the other store has. Its log is copied for its times.
			without, own := newStore(t), know(t, with, ref)
			add(t, without, files[ref], ref)
			without = withNamesOf(t, with, without, own.name())
			teams := []*team{newTeam(t, with), newTeam(t, without)}
			for _, m := range teams {
				globs := []string{own.name(), "a/new"}
				m.create(tokens.Token{Name: "one", Scopes: tokens.Scopes{Write: globs, Delete: globs}})
			}
			all := slices.Concat(probes(secret, own), probes(own, own))
			claim := commitRequest{Offer: offer{Root: secret.root, Name: "a/new"}}
			withTree := commitRequest{Offer: claim.Offer, Nodes: encodeNodes(secret.nodes)}
			part := partName{"claim for " + ref, "a/new", 0, 1}
			for _, p := range []probe{
				{"receive", receiveRequest{own.root}, framesOf(t, with, own, secret)[:1]},
				{"commit", claim, nil}, {"commit", withTree, nil},
				{"part", partRequest{Commit: claim, Part: part}, nil}, {"part", partRequest{Commit: withTree, Part: part}, nil},
				{"models", none{}, nil},
			} {
				all = append(all, ratedProbe{probe: p})
			}
			differ := 0
			for _, p := range all {
				if a, b := teams[0].try("one", p.probe), teams[1].try("one", p.probe); a != b {
					t.Errorf("%s:\nwith b/    %.500s\nwithout it %.500s", p.route, a.text, b.text)
				}
			}
			// The same questions do tell a token that may read everything.
			for _, p := range probes(secret, own) {
				if p.on == "some" && !strings.Contains(p.route, " ") && teams[0].try("--read-token-file", p.probe) != teams[1].try("--read-token-file", p.probe) {
					differ++
				}
			}
			if differ < 12 {
				t.Errorf("only %d questions tell the stores apart", differ)
			}
		})
	}
}

// withNamesOf gives to's model the log and the records that it has in from, and opens to anew.
func withNamesOf(t *testing.T, from, to *store.Store, name string) *store.Store {
	source, target := repo.Of(from).Location(), repo.Of(to).Location()
	log := filepath.Join("names", "@"+strings.ReplaceAll(name, "/", "=")+"@")
	err := errors.Join(to.Close(), os.RemoveAll(filepath.Join(target, log)), os.RemoveAll(filepath.Join(target, "versions")))
	for _, dir := range []string{log, "versions"} {
		err = errors.Join(err, os.CopyFS(filepath.Join(target, dir), os.DirFS(filepath.Join(source, dir))))
	}
	reopened, openErr := store.Open(t.Context(), target)
	if err := errors.Join(err, openErr); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = reopened.Close() })
	return reopened
}

func hash(t *testing.T, dir string) *store.Version {
	v, err := store.Hash(t.Context(), dir, store.ReadOptions{})
	if err != nil {
		t.Fatal(err)
	}
	return v
}

func TestScopedTokenPushesAndPulls(t *testing.T) {
	base := secretModel()
	s, files := withHiddenBase(t, base)
	m, mine := newTeam(t, s), newStore(t)
	r, baseDir := m.remote("a"), base.Dir(t)

	// Though the client has the hidden base, nothing travels against it, and a push of it sends every byte.
	add(t, mine, baseDir, "base")
	m.create(tokens.Token{Name: "tuned", Scopes: tokens.Scopes{Read: []string{"a/tuned"}}})
	wantShare(t, "a pull", 0.6, 1)(m.remote("tuned").Pull(t.Context(), mine, "a/tuned", Options{DryRun: true}))
	wantShare(t, "a pull with no scope", 0, 0.3)(m.remote("--read-token-file").Pull(t.Context(), mine, "a/tuned", Options{DryRun: true}))
	for ref, dir := range files {
		out := filepath.Join(t.TempDir(), "out")
		_, err := r.PullInto(t.Context(), ref, out, FolderOptions{})
		m.must(err)
		modeltest.WantSame(t, out, dir)
	}
	m.create(tokens.Token{Name: "c", Scopes: tokens.Scopes{Write: []string{"c/*"}}})
	before, _ := s.Usage(t.Context(), "")
	wantShare(t, "a push of hidden data", 0.5, 1)(m.remote("c").Push(t.Context(), hash(t, baseDir), PushOptions{As: "c/base"}))
	if after, _ := s.Usage(t.Context(), ""); after.StoredBytes != before.StoredBytes {
		t.Errorf("the store grew from %d to %d bytes", before.StoredBytes, after.StoredBytes)
	}
	wantShare(t, "another token's push", 0.6, 1)(m.remote("tuned").Push(t.Context(), hash(t, baseDir), PushOptions{As: "a/tuned", Options: Options{DryRun: true}}))

	// Within the scope, deltas and derived copies travel as for anyone.
	_, err := s.Tag(t.Context(), "b/secret", "a/base", store.TagOptions{})
	m.must(err)
	wantShare(t, "a push of visible data", 0, 0.01)(r.Push(t.Context(), hash(t, baseDir), PushOptions{As: "a/again"}))
	for ref, most := range map[string]float64{"a/tuned": 0.45, "a/turned": 0.05, "a/quantised": 0.05, "a/merged": 0.6} {
		fresh := newStore(t)
		add(t, fresh, baseDir, "base")
		report, err := r.Pull(t.Context(), fresh, ref, Options{})
		wantShare(t, ref, 0, most)(report, err)
		wantRestores(t, fresh, ref, files[ref+":v1"])
		fresh = newStore(t)
		add(t, fresh, baseDir, "base")
		unscoped, err := m.remote("--read-token-file").Pull(t.Context(), fresh, ref, Options{})
		m.must(err)
		t.Logf("%s: %d bytes, %d with no scope, of %d", ref, report.IncrementalSyncBytes, unscoped.IncrementalSyncBytes, report.FullSyncBytes)
	}
	step := base.Tune(2, 2e-6).Dir(t)
	wantShare(t, "a step", 0, 0.2)(r.Push(t.Context(), add(t, mine, step, "step"), PushOptions{As: "a/step"}))
	wantRestores(t, s, "a/step", step)
}

// A worker remembers recipes by ID. With a hidden one and a visible base, a guessed payload would yield a hidden chunk.
func TestRecipesIDIsNotEnough(t *testing.T) {
	s, base := newStore(t), secretModel()
	add(t, s, base.Dir(t), "a/base:v1")
	add(t, s, base.Transposed().Dir(t), "b/secret:v1")
	m, secret := newTeam(t, s), know(t, s, "b/secret:v1")
	frames := framesOf(t, s, secret, know(t, s, "a/base:v1"))
	honest := frames[slices.IndexFunc(frames, func(c dataFrame) bool { return c.Recipe != nil })]
	guessed := honest
	guessed.Recipe = &chunk.Encoded{Chunk: honest.Recipe.Chunk, Payload: []byte{0}}
	r := m.remote("a")
	held := func() bool {
		held, err := r.endpoint().holds(t.Context(), holdsRequest{Chunks: []merkle.ID{honest.ID}})
		m.must(err)
		return held[0]
	}
	m.try("--token-file", probe{"receive", receiveRequest{secret.root}, slices.Repeat([]dataFrame{honest}, 64)})
	m.try("a", probe{"receive", receiveRequest{secret.root}, slices.Repeat([]dataFrame{guessed}, 64)})
	if held() {
		t.Error("the token has claimed a chunk without its recipe")
	}
	m.try("a", probe{"receive", receiveRequest{secret.root}, []dataFrame{honest}})
	if !held() {
		t.Error("the token's own upload is hidden from it")
	}
}

func TestForceAndGroupsKeepToScopes(t *testing.T) {
	s := newStore(t)
	first := add(t, s, modeltest.New(1, 1, 4).Dir(t), "a/m:v1")
	m, other := newTeam(t, s), hash(t, modeltest.New(2, 1, 4).Dir(t))
	m.create(tokens.Token{Name: "writer", Scopes: tokens.Scopes{Write: onlyA}})
	push := func(token, as string, force bool, part store.Part) error {
		_, err := m.remote(token).Push(t.Context(), other, PushOptions{As: as, Part: part, Options: Options{Force: force}})
		return err
	}
	m.must(push("writer", "a/m:v2", true, store.Part{}))
	_, direct := opCommit.ask(t.Context(), m.remote("writer").endpoint(), commitRequest{Offer: offer{Root: other.Root, Name: "a/m", Tags: []string{"v1"}}, Force: true})
	_, several := m.remote("a").Remove(t.Context(), []string{"a/m:v1", "b/m:v1"}, store.RemoveOptions{})
	for _, err := range []error{direct, several, push("writer", "a/m:v1", true, store.Part{}), push("writer", "a/m:v1", true, store.Part{Group: "g", Count: 1})} {
		if v, _ := s.Version(t.Context(), "a/m:v1"); !errors.Is(err, store.ErrDenied) || v.Root != first.Root {
			t.Errorf("the answer is %v", err)
		}
	}
	m.must(push("a", "a/m:v1", true, store.Part{}))

	m.must(push("--token-file", "b/secret:v1", false, store.Part{Group: "taken", Count: 2}))
	m.must(push("writer", "a/parts:v1", false, store.Part{Group: "mine", Count: 2}))
	_, joined := opJoin.ask(t.Context(), m.remote("writer").endpoint(), partName{"taken", "a/m", 1, 2})
	_, unjoined := opPart.ask(t.Context(), m.remote("writer").endpoint(), partRequest{Commit: commitRequest{Offer: offer{Root: other.Root, Name: "a/m"}}, Part: partName{"taken", "a/m", 1, 2}})
	for _, err := range []error{joined, unjoined} {
		if !errors.Is(err, store.ErrConflict) || strings.Contains(err.Error(), "secret") {
			t.Errorf("another's group gives %v", err)
		}
	}
	if groups, err := m.remote("writer").Groups(t.Context()); err != nil || len(groups) != 1 || groups[0].ID != "mine" {
		t.Errorf("the groups are %v (%v)", groups, err)
	}
	m.must(push("writer", "a/parts:v1", false, store.Part{Group: "mine", Index: 1, Count: 2}))
	_, err := m.remote("writer").Verify(t.Context(), "a/parts:v1", store.VerifyOptions{})
	m.must(err)
}

func TestDamageDoesNotNameAHiddenBase(t *testing.T) {
	s, base := newStore(t), secretModel()
	add(t, s, base.Dir(t), "b/secret:v1")
	packs, _ := filepath.Glob(filepath.Join(repo.Of(s).Location(), "packs", "*"))
	add(t, s, base.Tune(1, 2e-4).Dir(t), "a/m:v1")
	m, secret := newTeam(t, s), know(t, s, "b/secret:v1")
	hidden := []string{"secret", secret.wants[0].ID.Short(), filepath.Base(packs[0])[:12]}
	data, err := os.ReadFile(packs[0])
	m.must(err)
	clear(data[len(data)/8 : len(data)/4]) // inside the first tensor
	m.must(errors.Join(os.Remove(packs[0]), os.WriteFile(packs[0], data, 0o600)))
	entry := filepath.Join(repo.Of(s).Location(), "names", "@b=secret@", "00000002")
	m.must(os.WriteFile(entry, []byte("damaged"), 0o600))
	for token, told := range map[string]bool{"a": false, "--read-token-file": true} {
		r := m.remote(token)
		_, pullErr := r.Pull(t.Context(), newStore(t), "a/m", Options{})
		_, listErr := r.Models(t.Context())
		verdict, err := r.Verify(t.Context(), "a/m", store.VerifyOptions{})
		if err != nil || verdict.OK || !errors.Is(pullErr, store.ErrCorrupt) || !errors.Is(listErr, store.ErrCorrupt) {
			t.Fatalf("%s: %v, %v, %v, %v", token, verdict, err, pullErr, listErr)
		}
		for _, text := range []string{pullErr.Error(), listErr.Error(), fmt.Sprint(verdict)} {
			if slices.ContainsFunc(hidden, func(word string) bool { return strings.Contains(text, word) }) != told {
				t.Errorf("%s hears %s", token, text)
			}
		}
	}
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
