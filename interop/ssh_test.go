//go:build interop

package interop

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/kballard/go-shellquote"
	"github.com/rogpeppe/go-internal/testscript"

	"mstore/internal/testkit/conformance"
	"mstore/internal/testkit/modeltest"
	"mstore/internal/testkit/scripttest"
	"mstore/sync"
)

// An sshServer is OpenSSH on loopback, with keys of its own. It shows a banner,
// and its logins print a greeting before they run the command.
type sshServer struct{ addr, dir, mstore string }

func startSSH(t *testing.T) sshServer {
	modeltest.OwnCache(t)
	s := sshServer{addr: fmt.Sprint("127.0.0.1:", freePorts(t, 1)), dir: t.TempDir()}
	s.mstore, _ = exec.LookPath("mstore")
	for _, key := range []string{"host", "user", "stranger"} {
		if out, err := exec.Command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", filepath.Join(s.dir, key)).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
	}
	for name, text := range map[string]string{
		"banner": "Authorised use only\n",
		"sshd_config": fmt.Sprintf(`ListenAddress %s
HostKey %[2]s/host
AuthorizedKeysFile %[2]s/user.pub
Banner %[2]s/banner
PidFile none
StrictModes no
UsePAM no
PasswordAuthentication no
KbdInteractiveAuthentication no
MaxStartups 100
SetEnv HOME=%[2]s XDG_CACHE_HOME=%[2]s
ForceCommand cd; echo Welcome; eval "$SSH_ORIGINAL_COMMAND"
`, s.addr, s.dir),
	} {
		if err := os.WriteFile(filepath.Join(s.dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if os.Geteuid() == 0 {
		_ = os.MkdirAll("/run/sshd", 0o755) // sshd, as root, wants this empty folder; its service makes it likewise
	}
	sshd, err := exec.LookPath("sshd")
	if err != nil {
		sshd = "/usr/sbin/sshd"
	}
	background(t, exec.Command(sshd, "-D", "-e", "-f", filepath.Join(s.dir, "sshd_config")))
	awaitServer(t, "sshd", func(context.Context) error {
		conn, err := net.Dial("tcp", s.addr)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	return s
}

// command returns an ssh command whose config leads the hosts "far" and "locked" to addr.
func (s sshServer) command(t *testing.T, addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	config := filepath.Join(t.TempDir(), "ssh_config")
	text := fmt.Sprintf(`Host far
IdentityFile %[1]s/user
Host locked
IdentityFile %[1]s/stranger
Host *
HostName 127.0.0.1
Port %[2]s
IdentitiesOnly yes
IdentityAgent none
BatchMode yes
StrictHostKeyChecking accept-new
UserKnownHostsFile %[3]s.hosts
`, s.dir, port, config)
	if err := os.WriteFile(config, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return shellquote.Join("ssh", "-F", config)
}

func (s sshServer) far(t *testing.T) conformance.Far {
	link, dir := conformance.NewProxy(t, s.addr), filepath.Join(t.TempDir(), "the 'far' $store")
	opts := sync.RemoteOptions{RSH: s.command(t, link.Addr), RemoteBin: s.mstore}
	return conformance.Far{Location: "far:" + dir, Options: opts, Store: dir, Link: link, Overhead: 8 << 10}
}

func TestSSH(t *testing.T) {
	server := startSSH(t)
	t.Run("Conformance", func(t *testing.T) { conformance.Run(t, server.far) })
	t.Run("Kill", func(t *testing.T) { testKill(t, server.far) })
	t.Run("Scripts", func(t *testing.T) {
		command := server.command(t, server.addr)
		scripttest.Run(t, "ssh/*.txtar", testscript.Params{Setup: func(env *testscript.Env) error {
			env.Vars = append(env.Vars, "SSH="+command, "MSTORE="+server.mstore, "FAR_HOME="+server.dir)
			return nil
		}})
	})
}
