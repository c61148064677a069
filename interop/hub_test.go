//go:build interop

package interop

import (
	"bufio"
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"mstore/internal/testkit/modeltest"
	"mstore/store"
)

// A hubUser runs Hugging Face's programs, and mstore, with a home of its own.
type hubUser struct {
	t   *testing.T
	env []string
}

func newHubUser(t *testing.T, env ...string) hubUser {
	if os.Getenv("MSTORE_INTEROP_PYTHON") == "" || os.Getenv("MSTORE_INTEROP_OLD_HUB") == "" {
		t.Fatal("MSTORE_INTEROP_PYTHON and MSTORE_INTEROP_OLD_HUB are unset; run `make interop`")
	}
	home := t.TempDir()
	return hubUser{t, slices.Concat(os.Environ(), []string{
		"HF_HOME=" + home, "HF_HUB_CACHE=" + home + "/hub", "HF_TOKEN_PATH=" + home + "/token", "HF_TOKEN=", "HUGGING_FACE_HUB_TOKEN=",
		"HF_HUB_DISABLE_TELEMETRY=1", "HF_HUB_DISABLE_UPDATE_CHECK=1", "HF_HUB_DISABLE_PROGRESS_BARS=1", "PYTHONDONTWRITEBYTECODE=1",
		"XDG_CACHE_HOME=" + home, "MSTORE_DIR=" + home + "/store",
	}, env)}
}

func (u hubUser) command(program string, args ...string) *exec.Cmd {
	if program == "python" {
		program = os.Getenv("MSTORE_INTEROP_PYTHON")
	}
	cmd := exec.Command(program, args...)
	cmd.Env = u.env
	return cmd
}

func (u hubUser) run(program string, args ...string) string {
	u.t.Helper()
	cmd, stderr := u.command(program, args...), new(bytes.Buffer)
	cmd.Stderr = stderr
	out, err := cmd.Output()
	if err != nil {
		u.t.Fatalf("%s %s: %v\n%s", program, args, err, stderr)
	}
	return strings.TrimSpace(string(out))
}

func (u hubUser) client(args ...string) string {
	u.t.Helper()
	return u.run("python", append([]string{"hub_client.py"}, args...)...)
}

// store runs add or import.
func (u hubUser) store(args ...string) (result store.Imported) {
	u.t.Helper()
	if err := json.Unmarshal([]byte(u.run("mstore", append(args, "--json")...)), &result); err != nil {
		u.t.Fatal(err)
	}
	return result
}

func (u hubUser) wantRoot(dir string, want store.Imported) {
	u.t.Helper()
	if got := u.run("mstore", "show", "-q", dir); got != want.Root.String() {
		u.t.Errorf("%s has the root %s, not %s", dir, got, want.Root)
	}
}

// serve returns the variable that leads clients to a new server, and the path of its log.
func (u hubUser) serve(args ...string) (endpoint, logPath string) {
	cmd := u.command("mstore", append([]string{"serve", "-q", "--listen", "127.0.0.1:0"}, args...)...)
	log, err := os.Create(filepath.Join(u.t.TempDir(), "log"))
	if err != nil {
		u.t.Fatal(err)
	}
	defer log.Close()
	cmd.Stderr = log
	out, _ := cmd.StdoutPipe()
	background(u.t, cmd)
	url, err := bufio.NewReader(out).ReadString('\n')
	if err != nil {
		u.t.Fatal(err)
	}
	return "HF_ENDPOINT=" + strings.TrimSpace(url), log.Name()
}

func TestHubClientsReadFromServe(t *testing.T) {
	const readToken, realToken = "r3ad-t0ken", "hf_real-t0ken"
	upstream := strings.Repeat("ab", 20) // the commit that v1 stands for on another hub
	owner, dir := newHubUser(t, "HF_HUB_OFFLINE=1"), t.TempDir()
	base, tuned, tokenFile := filepath.Join(dir, "base"), filepath.Join(dir, "tuned"), filepath.Join(dir, "token")
	owner.client("make", base, tuned)
	owner.store("add", base, "team/model:v1", "--label", "hf.commit="+upstream)
	added := owner.store("add", tuned, "team/model:v3")
	owner.run("mstore", "tag", "team/model:v1", "team/model:latest")
	if shards, _ := filepath.Glob(filepath.Join(tuned, "*.safetensors")); len(shards) < 3 || added.DeltaBytes < added.LogicalBytes*9/10 {
		t.Fatalf("the model is not sharded and stored as deltas: %v, %+v", shards, added)
	}
	if err := os.WriteFile(tokenFile, []byte(readToken), 0o600); err != nil {
		t.Fatal(err)
	}
	open, openLog := owner.serve()
	closed, closedLog := owner.serve("--read-token-file", tokenFile)

	for name, c := range map[string]struct{ path, version string }{"Current": {"", "2."}, "Old": {os.Getenv("MSTORE_INTEROP_OLD_HUB"), "0.36."}} {
		t.Run(name, func(t *testing.T) {
			path := "PYTHONPATH=" + c.path
			u := newHubUser(t, path, open, "HF_TOKEN="+realToken)
			modeltest.WantSame(t, u.client("snapshot", "team/model", "v3"), tuned)
			modeltest.WantSame(t, u.client("snapshot", "team/model", "main"), base)
			modeltest.WantSame(t, u.client("snapshot", "team/model", upstream), base)

			u = newHubUser(t, path, closed, "HF_TOKEN="+readToken)
			if version := u.client("api", "v3", tuned, added.Root.String()); !strings.HasPrefix(version, c.version) {
				t.Errorf("the client's version is %s", version)
			}
			download := []string{"-m", "huggingface_hub.cli.hf", "download", "team/model", "--revision", "v3", "--local-dir", t.TempDir()}
			u.run("python", download...)
			u.wantRoot(download[len(download)-1], added)

			download[len(download)-1] = filepath.Join(t.TempDir(), "absent")
			out, err := newHubUser(t, path, closed, "HF_TOKEN="+realToken).command("python", download...).CombinedOutput()
			if err == nil {
				t.Errorf("with the wrong token: %s", out)
			}
		})
	}
	t.Run("CacheVerify", func(t *testing.T) {
		u := newHubUser(t, open)
		u.client("snapshot", "team/model", "v3")
		u.run("python", "-m", "huggingface_hub.cli.hf", "cache", "verify", "team/model", "--revision", "v3", "--fail-on-missing-files")
	})
	t.Run("Transformers", func(t *testing.T) {
		t.Log(newHubUser(t, closed, "HF_TOKEN="+readToken).client("load", "v3", tuned))
	})
	t.Run("ImportBack", func(t *testing.T) {
		if got := newHubUser(t, closed, "HF_TOKEN="+readToken).store("import", "hf://team/model@v3"); got.Root != added.Root {
			t.Errorf("the root is %s, and was %s", got.Root, added.Root)
		}
	})
	for _, path := range []string{openLog, closedLog} {
		if log, _ := os.ReadFile(path); !bytes.Contains(log, []byte("/resolve/")) || bytes.Contains(log, []byte("t0ken")) || bytes.Contains(log, []byte(`"status":5`)) {
			t.Errorf("the log shows no download, a token or a failure:\n%s", log)
		}
	}
}

// This is the one test that needs the network. It downloads 92 MB twice.
func TestHubImportEqualsOfficialDownload(t *testing.T) {
	const repo = "sentence-transformers/all-MiniLM-L6-v2"
	patterns := []string{"model.safetensors", "*.json", "*.txt", "*.md"}
	u, out := newHubUser(t), t.TempDir()
	args := []string{"import", "hf://" + repo}
	for _, p := range patterns {
		args = append(args, "--include", p)
	}
	imported := u.store(args...)
	official := u.client(append([]string{"snapshot", repo, "main"}, patterns...)...)
	if filepath.Base(official) != imported.Commit {
		t.Errorf("the commit is %s, and the official client's %s", imported.Commit, filepath.Base(official))
	}
	u.run("mstore", "checkout", repo, out)
	modeltest.WantSame(t, out, official)
	u.wantRoot(official, imported)
	t.Logf("%+v", imported)
}
