package scripttest

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// guidePart matches what a guide has to run: a fenced block, or a comment on a
// line of its own, which holds a check or a wait that readers need not see.
var guidePart = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$|^<!-- ([^\n]*) -->$")

// guidePrelude stops at the first failure, and ends what the guide left running.
const guidePrelude = `set -euxo pipefail
trap 'for job in $(jobs -p); do kill $job || true; done; wait' EXIT
until_true() { for _ in $(seq 1200); do "$@" && return; sleep 0.1; done; return 1; }
`

// Guide returns a guide's commands as one bash script, and its Python blocks.
func Guide(t *testing.T, path string) (script, python string) {
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	for _, part := range guidePart.FindAllStringSubmatch(strings.ReplaceAll(string(text), "\r\n", "\n"), -1) {
		switch language, block, hidden := part[1], part[2], part[3]; {
		case hidden != "":
			script += hidden + "\n"
		case language == "sh":
			script += block
		case language == "python":
			python += block
		default:
			t.Fatalf("%s has a block that nothing would run:\n%s", path, part[0])
		}
	}
	if !strings.Contains(script, "mstore ") {
		t.Fatalf("%s has no commands", path)
	}
	return script, python
}

// RunGuide runs the script of a [Guide] in dir, with a home and a store of its own.
// LISTEN is a free address on loopback.
func RunGuide(t *testing.T, script, dir string, env ...string) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	_ = l.Close()
	home := t.TempDir()
	cmd := exec.Command("bash", "-c", guidePrelude+script)
	cmd.Dir, cmd.Env = dir, append([]string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + home, "MSTORE_DIR=" + filepath.Join(home, "store"),
		"LISTEN=" + l.Addr().String(), "GORACE=atexit_sleep_ms=0",
	}, env...)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	} else if testing.Verbose() {
		t.Logf("%s", out)
	}
}
