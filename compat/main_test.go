//go:build compat

package compat

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"mstore/internal/testkit/clitest"
	"mstore/internal/testkit/modeltest"
)

func TestMain(m *testing.M) { clitest.Main(m) }

// A host is a working folder and a home, which both releases share as they would on one machine.
// It has a folder for each of the models, named like its tag.
type host struct {
	*testing.T
	dir          string
	first, today program
}

// model is the name of the model whose tags are the host's folders.
const model = "team/m"

// family are the tags of a base, a merged LoRA, a fine-tune and a training step.
var family = []string{"base", "lora", "tuned", "step"}

func baseModel() modeltest.Model { return modeltest.New(1, 2, 600) }

func releaseFolder(t *testing.T) string {
	dir := os.Getenv("MSTORE_FIRST_RELEASE")
	if dir == "" {
		t.Fatal("MSTORE_FIRST_RELEASE is not set: run `make compat`")
	}
	return dir
}

func newHost(t *testing.T) *host {
	t.Parallel()
	h, base := &host{T: t, dir: t.TempDir()}, baseModel()
	today, err := exec.LookPath("mstore")
	h.must(err)
	h.first = program{host: h, name: "first", binary: filepath.Join(releaseFolder(t), "mstore"), store: "store"}
	h.today = program{host: h, name: "today", binary: today, store: "store"}
	for tag, m := range map[string]modeltest.Model{
		"base": base, "tuned": base.Tune(1, 2e-4), "step": base.Tune(2, 2e-7), "lora": base.Merged(1, 4), "stranger": modeltest.New(2, 1, 100),
	} {
		h.must(m.Save(h.path(tag), "BF16"))
	}
	// It stands in for ssh, whose last argument is the remote command.
	h.write("rsh", "#!/bin/sh\nfor command; do :; done\nexec sh -c \"$command\"\n")
	return h
}

func (h *host) must(err error) {
	h.Helper()
	if err != nil {
		h.Fatal(err)
	}
}

func (h *host) path(name ...string) string { return filepath.Join(h.dir, filepath.Join(name...)) }

func (h *host) write(name, content string) {
	h.Helper()
	h.must(os.MkdirAll(filepath.Dir(h.path(name)), 0o777))
	h.must(os.WriteFile(h.path(name), []byte(content), 0o777))
}

// A program is one release's binary, set to work on one store.
type program struct {
	*host
	name, binary, store string
	hub                 string // the address to import from
}

func (p program) on(store string) program {
	p.store = store
	return p
}

// command splits args at spaces.
func (p program) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, p.binary, strings.Fields(strings.Join(args, " "))...)
	cmd.Dir = p.dir
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + p.path("home"), "MSTORE_DIR=" + p.path(p.store),
		"AWS_EC2_METADATA_DISABLED=true", "HF_ENDPOINT=" + p.hub,
	}
	return cmd
}

// An outcome is how a command ended.
type outcome struct {
	code           int
	stdout, stderr string
}

// try runs a command that may fail, but not crash or hang.
func (p program) try(args ...string) outcome {
	p.Helper()
	ctx, cancel := context.WithTimeout(p.Context(), 5*time.Minute)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := p.command(ctx, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		p.must(err)
	}
	o := outcome{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
	p.Logf("%s, on %s: %s: exit code %d\n%s", p.name, p.store, strings.Join(args, " "), o.code, o.stderr)
	if o.code < 0 || strings.Contains(o.stderr, "goroutine ") {
		p.Fatal("it crashed or hung")
	}
	return o
}

// run runs a command that must succeed, and returns its output.
func (p program) run(args ...string) string {
	p.Helper()
	o := p.try(args...)
	if o.code != 0 {
		p.Fatal("it failed:", o.stdout)
	}
	return o.stdout
}

// refuses runs a command that must fail, with a message that has the given text.
func (p program) refuses(text string, args ...string) {
	p.Helper()
	if o := p.try(args...); o.code == 0 || !strings.Contains(o.stderr, text) {
		p.Errorf("want a refusal that says %q", text)
	}
}

func refs(tags ...string) string { return model + ":" + strings.Join(tags, " "+model+":") }

func (p program) add(tags ...string) {
	p.Helper()
	for _, tag := range tags {
		p.run("add", tag, refs(tag))
	}
}

// addFamily adds the family, and has the LoRA stored as a low-rank delta.
func (p program) addFamily() {
	p.Helper()
	p.add(family...)
	if out := p.run("optimize"); !strings.Contains(out, "low-rank") {
		p.Fatal("optimize found no LoRA:", out)
	}
}

// wantSound demands that the store verifies, has no marks of damage, and restores these tags.
func (p program) wantSound(tags ...string) {
	p.Helper()
	if marks, _ := os.ReadDir(p.path(p.store, "damaged")); len(marks) > 0 {
		p.Errorf("%s has marks of damage: %v", p.store, marks)
	}
	p.run("verify")
	for _, tag := range tags {
		out := p.TempDir()
		p.run("checkout", refs(tag), out)
		modeltest.WantSame(p.T, out, p.path(tag))
	}
}

// serve runs a server on loopback until the test ends, and returns its address.
func (p program) serve() string {
	p.Helper()
	cmd := p.command(p.Context(), "serve -q --listen 127.0.0.1:0")
	cmd.Stderr = p.Output()
	stdout, err := cmd.StdoutPipe()
	p.must(err)
	p.must(cmd.Start())
	p.Cleanup(func() { _ = cmd.Wait() }) // the end of the test's context has killed it
	address, err := bufio.NewReader(stdout).ReadString('\n')
	p.must(err)
	return strings.TrimSpace(address)
}

// remotes give the arguments by which a client reaches a program's store, for each transport.
var remotes = map[string]func(server program) string{
	"http": program.serve,
	"ssh":  func(p program) string { return "far:" + p.path(p.store) + " --rsh ./rsh --remote-bin " + p.binary },
}

// request returns a response's status and body. A body that breaks off has the status 0.
func (h *host) request(method, url, form string) (int, []byte) {
	h.Helper()
	req, err := http.NewRequestWithContext(h.Context(), method, url, strings.NewReader(form))
	h.must(err)
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	response, err := http.DefaultClient.Do(req)
	h.must(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return 0, body
	}
	return response.StatusCode, body
}

// damageLargestPack flips a bit in the middle of it.
func (p program) damageLargestPack() {
	p.Helper()
	var largest []byte
	var largestPath string
	packs, _ := filepath.Glob(p.path(p.store, "packs", "*"))
	for _, path := range packs {
		data, err := os.ReadFile(path)
		p.must(err)
		if len(data) > len(largest) {
			largest, largestPath = data, path
		}
	}
	if largest == nil {
		p.Fatal("there is no pack")
	}
	largest[len(largest)/2] ^= 1
	p.must(os.Chmod(largestPath, 0o666))
	p.must(os.WriteFile(largestPath, largest, 0o666))
}
