//go:build linux

package bench

import (
	"bufio"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// A fleetServer is `mstore serve` in a process of its own, so that its CPU time is apart from its clients'.
type fleetServer struct {
	URL string
	cmd *exec.Cmd
}

func startFleetServer(b *testing.B, dir string, flags ...string) *fleetServer {
	s := &fleetServer{cmd: exec.Command("mstore", append([]string{"serve", "--json", "--store", dir, "--listen", "127.0.0.1:0"}, flags...)...)}
	s.cmd.Stderr = must(os.CreateTemp(b.TempDir(), "log"))
	out := must(s.cmd.StdoutPipe())
	must(0, s.cmd.Start())
	b.Cleanup(s.kill)
	must(0, json.NewDecoder(bufio.NewReader(out)).Decode(s))
	return s
}

func (s *fleetServer) kill() {
	_ = s.cmd.Process.Kill()
	_ = s.cmd.Wait()
}

// cpu returns the CPU seconds that the server takes during do.
func (s *fleetServer) cpu(do func()) float64 {
	read := func() float64 {
		const schedulerClock = 2 // as in clock_getcpuclockid
		var t unix.Timespec
		must(0, unix.ClockGettime(int32(^s.cmd.Process.Pid<<3|schedulerClock), &t))
		return time.Duration(t.Nano()).Seconds()
	}
	before := read()
	do()
	return read() - before
}

// get makes a request on a new connection, as a new client does.
func (s *fleetServer) get(path string) []byte {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 20 * time.Second}
	response := must(client.Get(s.URL + path))
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		panic(path + ": " + response.Status)
	}
	return must(io.ReadAll(response.Body))
}

// metric returns 0 for one that the server does not have.
func (s *fleetServer) metric(name string) float64 {
	found := regexp.MustCompile(`(?m)^` + name + ` (.*)`).FindSubmatch(s.get("/metrics"))
	if found == nil {
		return 0
	}
	return must(strconv.ParseFloat(string(found[1]), 64))
}
