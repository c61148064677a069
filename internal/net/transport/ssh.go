package transport

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/kballard/go-shellquote"

	"mstore/internal/lib/fault"
	"mstore/internal/net/link"
)

// ServeCommand is the mstore command that answers on standard input and output.
const ServeCommand = "serve-stdio"

// An SSHTarget is a store on a host that the system's ssh client can reach.
type SSHTarget struct {
	Host    string // [user@]host, as the user's ssh config knows it
	Port    string // empty for the config's
	Path    string // of the store; relative to the login's folder unless absolute
	Command string // the client and its options; empty for "ssh"
	Binary  string // the path of mstore there; empty for "mstore"
}

// SSH runs mstore on the target for as long as the Transport is open.
func SSH(t SSHTarget, gauge *link.Gauge) (Transport, error) {
	args, err := shellquote.Split(cmp.Or(t.Command, "ssh"))
	if err != nil || len(args) == 0 {
		return nil, fault.Errorf(fault.ErrUsage, "%q is not a command", t.Command)
	}
	if t.Host == "" || strings.HasPrefix(t.Host, "-") {
		return nil, fault.Errorf(fault.ErrUsage, "%q is not a host", t.Host)
	}
	if t.Port != "" {
		args = append(args, "-p", t.Port)
	}
	t.Binary = cmp.Or(t.Binary, "mstore")
	args = append(args, t.Host, quotePath(t.Binary)+" "+ServeCommand+" -- "+quotePath(t.Path))
	return &stream{gauge: gauge, dial: func() (duplex, error) { return startSSH(t, args) }}, nil
}

// quotePath keeps the remote shell from acting on anything but a leading "~" or "~user".
func quotePath(path string) string {
	first, rest, _ := strings.Cut(path, "/")
	if homePrefix.MatchString(first) {
		return first + "/" + quoteWord(cmp.Or(rest, "."))
	}
	return quoteWord(cmp.Or(path, "."))
}

var (
	homePrefix = regexp.MustCompile(`^~([A-Za-z_][A-Za-z0-9_.-]*)?$`)
	plainWord  = regexp.MustCompile(`^[\pL0-9_./:@,+%-]+$`)
)

// quoteWord quotes all but the plainest words, as shells differ in what they act on: "#" starts a
// comment in all of them, and "=" a command's path in zsh.
func quoteWord(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

type sshProcess struct {
	io.Reader
	io.Writer
	stop func() error
}

func (p sshProcess) hangUp() error { return p.stop() }

func startSSH(t SSHTarget, args []string) (duplex, error) {
	cmd := exec.Command(args[0], args[1:]...)
	// Prompts reach the user through the terminal. The rest is shown only after a failure.
	stderr := &tail{}
	cmd.Stderr, cmd.WaitDelay = stderr, time.Second
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, fault.WithHint(fault.Errorf(fault.ErrUnreachable, "%w", err), "install an ssh client, or name one with --rsh")
	}
	return sshProcess{stdout, stdin, sync.OnceValue(func() error {
		// Closing both pipes lets the server keep what it has, and leave by itself.
		_, _ = stdin.Close(), stdout.Close()
		kill := time.AfterFunc(2*time.Second, func() { _ = cmd.Process.Kill() })
		err := cmd.Wait()
		if !kill.Stop() || err == nil {
			return nil
		}
		return explainExit(t, args[0], cmd.ProcessState, strings.TrimSpace(string(stderr.kept)))
	})}, nil
}

func explainExit(t SSHTarget, client string, state *os.ProcessState, said string) error {
	if said != "" {
		said = ":\n  " + strings.ReplaceAll(strings.ReplaceAll(said, "\r", ""), "\n", "\n  ")
	}
	const cannotRun, notFound, sshFailed = 126, 127, 255
	switch code := state.ExitCode(); {
	case code == cannotRun || code == notFound:
		return fault.WithHint(fmt.Errorf("%s cannot run %q%s", t.Host, t.Binary, said), "install mstore there, or give its path with --remote-bin")
	case code == sshFailed && strings.Contains(said, "Permission denied"):
		return fault.WithHint(fault.Errorf(fault.ErrDenied, "%s refused the login%s", t.Host, said), "check that `ssh "+t.Host+"` works")
	case code == sshFailed:
		return fault.WithHint(errors.New(client+" failed"+said), "check that `ssh "+t.Host+"` works")
	}
	return fmt.Errorf("%s ended with %v%s", client, state, said)
}

// A tail keeps the last lines written to it.
type tail struct{ kept []byte }

func (t *tail) Write(p []byte) (int, error) {
	const size = 2048
	t.kept = append(t.kept, p...)
	if len(t.kept) > size {
		t.kept = t.kept[len(t.kept)-size:]
		t.kept = t.kept[bytes.IndexByte(t.kept, '\n')+1:]
	}
	return len(p), nil
}
