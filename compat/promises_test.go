//go:build compat

package compat

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// promises returns the lines of the list of names, keys, commands and flags in a source tree.
func promises(t *testing.T, root string) []string {
	text, err := os.ReadFile(filepath.Join(root, "cmd", "mstore", "testdata", "promised.txt"))
	if err != nil {
		t.Fatal(err)
	}
	return strings.Split(strings.TrimSpace(string(text)), "\n")
}

// TestPromise, in cmd/mstore, holds the code to today's list. This holds that list to the release's.
func TestEveryPromiseOfTheFirstReleaseIsStillListed(t *testing.T) {
	today := promises(t, "..")
	for _, line := range promises(t, releaseFolder(t)) {
		if !slices.Contains(today, line) {
			t.Errorf("promised.txt has lost: %s", line)
		}
	}
}

func TestExamplesOfTheFirstReleaseRunOnTodaysLibrary(t *testing.T) {
	h := newHost(t)
	// An overlay puts each file into this module, where it may import the models for tests from their present place.
	const seenAs = "release_example_test.go"
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {seenAs: h.path("example")}})
	h.must(err)
	h.write("overlay.json", string(overlay))
	for _, name := range []string{"merkle", "safetensors", "store", "sync"} {
		text, err := os.ReadFile(filepath.Join(releaseFolder(t), name, "example_test.go"))
		h.must(err)
		h.write("example", strings.ReplaceAll(string(text), "internal/modeltest", "internal/testkit/modeltest"))
		out, err := exec.Command("go", "test", "-v", "-overlay", h.path("overlay.json"), seenAs).CombinedOutput()
		if err != nil || !strings.Contains(string(out), "--- PASS: Example") {
			t.Errorf("%s: %v\n%s", name, err, out)
		}
	}
}

func (h *host) writeKeys() {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	h.must(err)
	private, err := x509.MarshalECPrivateKey(key)
	h.must(err)
	public, err := x509.MarshalPKIXPublicKey(&key.PublicKey)
	h.must(err)
	h.write("key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: private})))
	h.write("key.pub", string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: public})))
}

// number returns the value of a key of the JSON object in output.
func (h *host) number(output, key string) (n float64) {
	h.Helper()
	var object map[string]json.RawMessage
	h.must(json.Unmarshal([]byte(output), &object))
	h.must(json.Unmarshal(object[key], &n))
	return n
}

// A shape is a set of facts about answers: exit codes, statuses, and the path and type of each JSON value.
type shape map[string]bool

func (s shape) addJSON(path, text string) {
	for decoder := json.NewDecoder(strings.NewReader(text)); ; {
		var value any
		if err := decoder.Decode(&value); err != nil {
			s[fmt.Sprintf("%s: JSON to its end: %t", path, err == io.EOF)] = true //nolint:errorlint // Decode returns it bare
			return
		}
		s.addValue(path+": ", value)
	}
}

func (s shape) addValue(path string, value any) {
	if value != nil {
		s[fmt.Sprintf("%s is a %T", path, value)] = true
	}
	switch value := value.(type) {
	case map[string]any:
		for key, v := range value {
			s.addValue(path+"."+key, v)
		}
	case []any:
		for _, v := range value {
			s.addValue(path+"[]", v)
		}
	}
}

// tour has every command that prints JSON, with some failures. DAMAGE damages the store.
const tour = `version
add base m:base -m message --label loss=2
add tuned m:tuned --base m:base --label loss=1
add step m:step
add lora m:lora
add stranger s
add absent m
tag m:base m:first
optimize -n
optimize
ls
ls m
ls absent
du
du m
show m:tuned --tensors
show ./base
diff m:base m:tuned --tensors
diff m:base m:tuned --values
diff m:base s --values --tensors --exit-code
checkout m:base out
checkout m:base tuned
checkout m:tuned current --atomic
cat m:base config.json
manifest m:base
manifest m:base -o manifest.json
manifest ./base/model.safetensors --format merkle-json
sign m:base --key key.pem -o model.sig
verify ./base --manifest manifest.json --signature model.sig --key key.pub
verify ./tuned --manifest manifest.json
verify m:base ./base
verify m:base ./tuned
verify
prove m:base --tensor embed.weight --chunk 1 --data chunk.bin
verify-proof proof.json chunk.bin --root ROOT
release m:base -o release --split 1MB
release verify release
save m:base -o bundle
save m:tuned --since m:base -o since
load bundle --store loaded
load since --store loaded
remote add far ./far
remote ls
push far m:base
estimate m:tuned --to far
estimate ./tuned --against ./base --exact
push -n far m:tuned
push far m:tuned m:step
push far ./stranger --as s
estimate m:tuned --from far --store loaded
pull far m:base --store pulled
pull -n far m:tuned --store pulled
pull far m:tuned -o pulled-files --seed ./base
ls m --remote far
du --remote far
verify --remote far
import hf://m@tuned imported --store pulled
prune m --keep-last 1 --keep-best loss:min -n
rm -n --all s
rm --all s
gc -n
gc
DAMAGE
verify
repair
repair --from far
remote rm far
add --no-such-flag`

var routes = []string{
	"GET /healthz", "GET /metrics", "GET /", "GET /-/model?name=m", "GET /-/version?ref=m:base", "GET /-/diff?a=m:base&b=m:tuned", "GET /-/progress",
	"GET /api/models/m", "GET /api/models/m/revision/base", "GET /api/models/m/refs", "GET /api/models/m/auth-check",
	"GET /api/models/m/commits/main", "GET /api/models/m/tree/main?recursive=true", "POST /api/models/m/paths-info/main",
	"GET /m/resolve/main/config.json", "GET /m/resolve/main/absent", "GET /api/models/m/revision/absent", "GET /api/models/absent", "POST /api/repos/create",
}

// takeTour returns the shape of what a release answers.
func takeTour(p program) shape {
	s, hub := shape{}, p.on("hub")
	p.writeKeys()
	hub.run("add base m:base")
	hub.run("add tuned m:tuned")
	p.hub = hub.serve()
	p.write("proof.json", p.run("prove ./base --tensor embed.weight --chunk 1"))
	root := p.run("show -q ./base")
	for i, command := range strings.Split(tour, "\n") {
		if command == "DAMAGE" {
			p.damageLargestPack()
			continue
		}
		o, name := p.try("--json", strings.ReplaceAll(command, "ROOT", root)), fmt.Sprintf("%d, %s", i+1, command)
		s[fmt.Sprintf("%s: exit code %d", name, o.code)] = true
		s.addJSON(name, o.stdout)
	}
	for _, route := range routes {
		method, path, _ := strings.Cut(route, " ")
		status, body := p.request(method, p.hub+path, map[string]string{http.MethodPost: "paths=config.json"}[method])
		s[fmt.Sprintf("%s: status %d", route, status)] = true
		s.addJSON(route, string(body))
	}
	_, metrics := p.request(http.MethodGet, p.hub+"/metrics", "")
	for _, metric := range regexp.MustCompile(`(?m)^# TYPE mstore_.*`).FindAll(metrics, -1) {
		s[string(metric)] = true
	}
	return s
}

func TestEveryJSONKeyAndExitCodeIsStillThere(t *testing.T) {
	var first, today shape
	t.Run("tour", func(t *testing.T) {
		t.Run("first", func(t *testing.T) { first = takeTour(newHost(t).first) })
		t.Run("today", func(t *testing.T) { today = takeTour(newHost(t).today) })
	})
	if t.Failed() {
		return
	}
	t.Logf("the first release's answers have %d facts", len(first))
	for _, fact := range slices.Sorted(maps.Keys(first)) {
		if !today[fact] {
			t.Errorf("this no longer holds: %s", fact)
		}
	}
}

func TestTheTourHasEveryCommand(t *testing.T) {
	noJSON := regexp.MustCompile(`^(completion|help|serve)`)
	for _, line := range promises(t, releaseFolder(t)) {
		command, ok := strings.CutPrefix(line, "mstore ")
		if ok && !strings.Contains(command, "--") && !noJSON.MatchString(command) && !strings.Contains("\n"+tour, "\n"+command) {
			t.Errorf("the tour lacks %s", command)
		}
	}
}
