//go:build interop

package interop

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"mstore/internal/testkit/modeltest"
	"mstore/merkle"
)

// A puller runs ollama, oras, llama.cpp and mstore in a home of its own. It inherits no proxy, login or registry.
type puller struct {
	*testing.T
	home string
	env  []string
}

func newPuller(t *testing.T, env ...string) *puller {
	home := t.TempDir()
	return &puller{t, home, append(env, "HOME="+home, "PATH="+os.Getenv("PATH"), "MSTORE_DIR="+home+"/store", "OLLAMA_NO_CLOUD=1")}
}

func (p *puller) must(err error) {
	p.Helper()
	if err != nil {
		p.Fatal(err)
	}
}

func (p *puller) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Env, cmd.Dir = p.env, p.home
	return cmd
}

func (p *puller) run(program string, args ...string) string {
	p.Helper()
	cmd, stderr := p.command(program, args...), new(bytes.Buffer)
	cmd.Stderr = stderr
	out, err := cmd.Output()
	if err != nil {
		p.Fatalf("%s %s: %v\n%s", program, args, err, stderr)
	}
	return strings.TrimSpace(string(out))
}

func (p *puller) wantFailure(want, program string, args ...string) {
	p.Helper()
	if out, err := p.command(program, args...).CombinedOutput(); err == nil || !strings.Contains(string(out), want) {
		p.Errorf("%s %s: want a failure with %q, got %v:\n%s", program, args, want, err, out)
	}
}

func (p *puller) write(path, content string) {
	p.must(errors.Join(os.MkdirAll(filepath.Dir(path), 0o777), os.WriteFile(path, []byte(content), 0o600)))
}

func (p *puller) sumOf(path string) string {
	p.Helper()
	data, err := os.ReadFile(path)
	p.must(err)
	return merkle.Sum(data).String()
}

// newToken returns the secret of a new token in the home's tokens.json.
func (p *puller) newToken(name string, scopes ...string) string {
	return p.run("mstore", append([]string{"token", "create", name, "--tokens", "tokens.json", "-q"}, scopes...)...)
}

// start runs a server that prints its URL, and returns its host and port.
func (p *puller) start(server *exec.Cmd) string {
	out, err := server.StdoutPipe()
	p.must(err)
	background(p.T, server)
	url, err := bufio.NewReader(out).ReadString('\n')
	p.must(err)
	return strings.TrimPrefix(strings.TrimSpace(url), "http://")
}

func (p *puller) serve() string {
	return p.start(p.command("mstore", "serve", "-q", "--listen", "127.0.0.1:0", "--tokens", "tokens.json"))
}

func (p *puller) startOllama() {
	p.env = append(p.env, fmt.Sprint("OLLAMA_HOST=127.0.0.1:", freePorts(p.T, 1)))
	background(p.T, p.command("ollama", "serve"))
	awaitServer(p.T, "ollama", func(context.Context) error { return p.command("ollama", "list").Run() })
}

// wantOllamaHas checks that ollama keeps a file's bytes under their SHA-256.
func (p *puller) wantOllamaHas(path string) {
	p.Helper()
	if want := p.sumOf(path); p.sumOf(filepath.Join(p.home, ".ollama/models/blobs/sha256-"+want)) != want {
		p.Errorf("ollama has other bytes for %s", path)
	}
}

// addQuantised stores a small Llama, and then under ref a folder with what llama.cpp quantises it to. It returns that folder.
func (p *puller) addQuantised(ref string, types ...string) string {
	source, dir := p.TempDir(), p.TempDir()
	runContainerScript(p.T, "write_llama.py", "write", source)
	for _, name := range types {
		p.run("llama-quantize", source+"/model-F16.gguf", dir+"/model-"+name+".gguf", name, "1")
	}
	p.write(dir+"/template", "user: {{ .Prompt }}")
	p.write(dir+"/params", `{"num_predict": 4, "num_thread": 1, "temperature": 0}`)
	p.write(dir+"/LICENSE", "Anyone may use these weights.")
	p.run("mstore", "add", source, "source")
	var added struct {
		Logical int `json:"logical_bytes"`
		Stored  int `json:"stored_bytes"`
	}
	p.must(json.Unmarshal([]byte(p.run("mstore", "add", dir, ref, "--json")), &added))
	if added.Stored == 0 || added.Stored > added.Logical/10 {
		p.Fatalf("the quantised files are not stored as recipes: %+v", added)
	}
	return dir
}

func TestOllamaAndLlamaCppRunAModelThatIsARecipe(t *testing.T) {
	owner := newPuller(t)
	dir := owner.addQuantised("Open/Tiny:v1", "Q4_K_M", "Q8_0")
	owner.run("mstore", "tag", "Open/Tiny:v1", "closed/tiny:v1")
	owner.run("mstore", "add", modeltest.New(1, 1, 4).Dir(t), "plain")
	owner.newToken("anonymous", "--read", "Open/*", "--read", "plain")
	token := owner.newToken("ana", "--read", "closed/*")
	host := owner.serve()

	t.Run("ollama", func(t *testing.T) {
		p := newPuller(t)
		p.startOllama()
		model := host + "/Open/Tiny:v1"
		p.run("ollama", "pull", "--insecure", model)
		p.wantOllamaHas(dir + "/model-Q4_K_M.gguf")
		shown := strings.Join(strings.Fields(p.run("ollama", "show", model)+" "+p.run("ollama", "show", "--template", model)), " ")
		for _, want := range []string{"architecture llama", "quantization Q4_K_M", "num_predict 4", "Anyone may use", "user: {{ .Prompt }}"} {
			if !strings.Contains(shown, want) {
				t.Errorf("ollama does not show %q: %s", want, shown)
			}
		}
		if out := p.run("ollama", "run", "--keepalive", "0", model, "hello"); out == "" {
			t.Error("the model says nothing")
		}
		p.run("ollama", "pull", "--insecure", model+"-q8_0")
		p.wantOllamaHas(dir + "/model-Q8_0.gguf")
		p.wantFailure("ollama cannot send a token", "ollama", "pull", "--insecure", host+"/closed/tiny:v1")
		p.wantFailure("has no GGUF model", "ollama", "pull", "--insecure", host+"/library/plain")
	})

	t.Run("llama.cpp", func(t *testing.T) {
		p := newPuller(t, "HF_ENDPOINT=http://"+host, "HF_TOKEN="+token)
		complete := func(model ...string) string {
			out := p.run("llama-completion", append(model, "-p", "hello", "-n", "48", "-t", "1", "--temp", "0", "-no-cnv", "--no-display-prompt")...)
			// On a busy machine llama.cpp may exit before it has printed its last words.
			words := strings.Fields(out)
			return strings.Join(words[:min(8, len(words))], " ")
		}
		for _, name := range []string{"Q4_K_M", "Q8_0"} {
			file := "model-" + name + ".gguf"
			if got, want := complete("-hf", "closed/tiny:"+name), complete("-m", filepath.Join(dir, file)); got != want || got == "" {
				t.Errorf("%s says %q, want %q", name, got, want)
			}
			fetched, _ := filepath.Glob(p.home + "/.cache/huggingface/hub/models--closed--tiny/snapshots/*/" + file)
			if len(fetched) != 1 || p.sumOf(fetched[0]) != p.sumOf(filepath.Join(dir, file)) {
				t.Errorf("llama.cpp has other bytes for %s, in %q", file, fetched)
			}
		}
	})
}

func TestOrasRestoresAFolder(t *testing.T) {
	p := newPuller(t)
	base := modeltest.New(1, 3, 600)
	dir := base.Tune(1, 2e-4).Dir(t)
	for path, content := range map[string]string{"README.md": "same", "deep/er/ü & <b>.txt": "same", "empty": "", "deep/empty": "", ".hidden": "h"} {
		p.write(filepath.Join(dir, path), content)
	}
	p.run("mstore", "add", base.Dir(t), "other/base")
	root := p.run("mstore", "add", "-q", dir, "Team/My__Model_:V1")
	ana, bo := p.newToken("ana", "--read", "Team/*"), p.newToken("bo", "--read", "other/*")
	host := p.serve()
	repository := host + "/team/my__model"

	p.wantFailure("basic credential not found", "oras", "pull", "--plain-http", repository+":V1")
	p.wantFailure("the token bo may not read", "oras", "pull", "--plain-http", "-u", "bo", "-p", bo, repository+":V1")
	p.wantFailure("the token is wrong", "oras", "login", "--plain-http", "-u", "ana", "-p", "wrong", host)
	p.run("oras", "login", "--plain-http", "-u", "ana", "-p", ana, host)
	if got := p.run("oras", "repo", "tags", "--plain-http", repository); got != "V1\nlatest" {
		t.Errorf("the tags are %q", got)
	}
	digest := p.run("oras", "resolve", "--plain-http", repository+":V1")
	// The second server has never given that digest out.
	for _, ref := range []string{repository + ":V1", repository + ":" + root[:12], p.serve() + "/team/my__model@" + digest} {
		out := t.TempDir()
		p.run("oras", "pull", "--plain-http", "-u", "ana", "-p", ana, "-o", out, ref)
		modeltest.WantSame(t, out, dir)
	}
	// A copy has every blob that its manifest names, the config too.
	p.run("oras", "copy", "--from-plain-http", "--to-oci-layout", repository+":V1", "layout:V1")
	p.wantFailure("not found", "oras", "blob", "fetch", "--plain-http", "-u", "bo", "-p", bo, "-o", "-", host+"/other/base@sha256:"+p.sumOf(dir+"/model.safetensors"))
	p.wantFailure("mstore push", "oras", "push", "--plain-http", repository+":new", "tokens.json")
}
