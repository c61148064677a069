//go:build interop

package interop

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"mstore/internal/testkit/modeltest"
)

// deployed returns a file of deploy/ with pairs of text replaced, each of which it must have.
func (p *puller) deployed(name string, pairs ...string) string {
	data, err := os.ReadFile(filepath.Join("../deploy", name))
	p.must(err)
	for pair := range slices.Chunk(pairs, 2) {
		if !strings.Contains(string(data), pair[0]) {
			p.Fatalf("%s has no %q", name, pair[0])
		}
	}
	return strings.NewReplacer(pairs...).Replace(string(data))
}

// valueOf returns the rest of the first line that starts with key.
func valueOf(text, key string) string {
	return regexp.MustCompile(`(?m)^` + key + `(.*)$`).FindStringSubmatch(text)[1]
}

func TestDockerfileBuildsAServer(t *testing.T) {
	p := newPuller(t)
	text := p.deployed("Dockerfile", "/out/", p.home+"/", "/data", p.home, `":7733"`, `"127.0.0.1:0"`)
	build := exec.Command("sh", "-c", valueOf(text, "RUN "))
	build.Dir, build.Stderr = "..", t.Output()
	p.must(build.Run())
	var args []string
	p.must(json.Unmarshal([]byte(valueOf(text, "CMD ")), &args))
	token := p.newToken("ana", "--write", "*")
	server := exec.Command(p.home+"/mstore", append(args, "-q")...)
	server.Env = strings.Fields(valueOf(text, "ENV "))
	p.env = append(p.env, "MSTORE_TOKEN="+token)
	p.run("mstore", "push", "http://"+p.start(server), modeltest.New(1, 1, 4).Dir(t), "--as", "m")
	if got := p.run("mstore", "ls", "-q"); got != "m" {
		t.Errorf("the volume's store has %q", got)
	}
}

// The server runs by the unit's command line. Only addresses and paths differ from the files in deploy/.
func TestDeployedBehindEachProxy(t *testing.T) {
	owner := newPuller(t)
	gguf := owner.addQuantised("open/tiny", "Q8_0")
	owner.newToken("anonymous", "--read", "open/*")
	token := owner.newToken("ana", "--write", "ana/*")
	binary, err := exec.LookPath("mstore")
	owner.must(err)
	unit := owner.deployed("mstore.service", "/usr/local/bin/mstore", binary, "/var/lib/mstore", owner.home, ":7733", ":0")
	t.Run("systemd", func(t *testing.T) {
		if _, err := exec.LookPath("systemd-analyze"); err != nil {
			t.Skip(err)
		}
		owner.write(owner.home+"/mstore.service", unit)
		// It only warns of a setting that it does not know.
		if out, err := owner.command("systemd-analyze", "verify", "./mstore.service").CombinedOutput(); err != nil || strings.Contains(string(out), "mstore.service") {
			t.Errorf("%v: %s", err, out)
		}
	})
	command := strings.Fields(valueOf(unit, "ExecStart="))
	upstream := owner.start(owner.command(command[0], append(command[1:], "-q")...))
	owner.run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "1",
		"-subj", "/CN=mstore", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", "server.key", "-out", "server.crt")

	for seed, name := range []string{"nginx", "Caddy"} {
		t.Run(name, func(t *testing.T) {
			p := newPuller(t, "SSL_CERT_FILE="+owner.home+"/server.crt", "MSTORE_TOKEN="+token)
			host := fmt.Sprint("127.0.0.1:", freePorts(t, 1))
			if name == "nginx" {
				site := p.deployed("nginx.conf", "127.0.0.1:7733", upstream, "listen 443", "listen "+host, "/etc/ssl/mstore", owner.home)
				background(t, nginxWith(t, p.home, site))
			} else {
				site := p.deployed("Caddyfile", "127.0.0.1:7733", upstream, "models.example.com {", fmt.Sprintf("https://%s {\ntls %[2]s/server.crt %[2]s/server.key", host, owner.home))
				config := writeConfig(t, p.home, "{\nadmin off\nauto_https off\ndefault_bind 127.0.0.1\n}\n"+site)
				background(t, p.command("caddy", "run", "--adapter", "caddyfile", "--config", config))
			}
			awaitServer(t, name, func(context.Context) error {
				conn, err := net.Dial("tcp", host)
				if err != nil {
					return err
				}
				return conn.Close()
			})
			// The push takes several parts.
			dir, model := modeltest.New(uint64(seed), 2, 4096).Dir(t), "ana/"+strings.ToLower(name)
			p.run("mstore", "push", "https://"+host, dir, "--as", model)
			p.run("mstore", "pull", "https://"+host, model, "-o", "pulled")
			modeltest.WantSame(t, p.home+"/pulled", dir)
			p.run("oras", "pull", "-u", "ana", "-p", token, "-o", "restored", host+"/"+model+":latest")
			modeltest.WantSame(t, p.home+"/restored", dir)
			p.startOllama()
			p.run("ollama", "pull", host+"/open/tiny")
			p.wantOllamaHas(gguf + "/model-Q8_0.gguf")
		})
	}
}
