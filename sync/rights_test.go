package sync

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/repo"
	"mstore/internal/serve/tokens"
	"mstore/internal/testkit/modeltest"
	"mstore/merkle"
	"mstore/store"
)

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

// writeAndDelete stands for both rights.
const writeAndDelete tokens.Right = "write and delete"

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
	change, absent := need{writeAndDelete, name}, name+":absent"
	add(read, "log", listRequest{name})
	add(write, "tag", tagRequest{Ref: absent, NewRef: k.ref})
	add(write, "label", labelRequest{Ref: absent})
	add(write, "protect", resolveRequest{absent})
	add(remove, "unprotect", resolveRequest{k.ref})
	add(change, "move", moveRequest{name, name})
	add(change, "undo", undoRequest{Name: name})
	add(remove, "prune-by-glob", pruneRequest{Name: name, KeepTag: []string{"v*"}, Slim: []string{"*.json"}, DryRun: true})
	add(need{tokens.Delete, "all"}, "gc-keep-removed", gcRequest{DryRun: true, KeepRemoved: time.Hour})
	add(need{tokens.Delete, "all"}, "gc-thorough", gcRequest{DryRun: true, Thorough: true})
	add(whole, "parity", none{})
	add(need{tokens.Write, "all"}, "parity-on", none{})
	add(need{tokens.Delete, "all"}, "parity-off", none{})
	add(need{writeAndDelete, "all"}, "upgrade", none{})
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
	add(some, "heads", headsRequest{[]string{name}})
	add(read, "listing", listingRequest{Name: name})
	add(write, "mirror", mirrorRequest{Name: name})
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
				has := map[tokens.Right]string{"": "*", tokens.Read: letters[0], tokens.Write: letters[1], tokens.Delete: letters[2], writeAndDelete: min(letters[1], letters[2])}[p.right]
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
