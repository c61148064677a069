//go:build linux

package bench

import (
	"bufio"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"mstore/internal/testkit/modeltest"
)

// A downloadServer is `mstore serve` in a process of its own, whose CPU time can be read.
type downloadServer struct {
	url string
	pid int
}

func startDownloadServer(b *testing.B, store string) (_ downloadServer, stop func()) {
	cmd := exec.Command("mstore", "serve", "-q", "--listen", "127.0.0.1:0", "--store", store)
	out := must(cmd.StdoutPipe())
	must(0, cmd.Start())
	stop = sync.OnceFunc(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	b.Cleanup(stop)
	return downloadServer{strings.TrimSpace(must(bufio.NewReader(out).ReadString('\n'))), cmd.Process.Pid}, stop
}

// cpuSeconds adds up the time that the server's threads have run.
func (s downloadServer) cpuSeconds() (total float64) {
	for _, path := range must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", s.pid))) {
		total += must(strconv.ParseFloat(strings.Fields(string(must(os.ReadFile(path))))[0], 64)) / 1e9
	}
	return total
}

// get reads a path, or a range of it, and returns how many bytes came.
func (s downloadServer) get(path, byteRange string) int64 {
	request := must(http.NewRequest(http.MethodGet, s.url+path, nil))
	if byteRange != "" {
		request.Header.Set("Range", "bytes="+byteRange)
	}
	response := must(http.DefaultClient.Do(request))
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		panic(path + ": " + response.Status)
	}
	return must(io.Copy(io.Discard, response.Body))
}

// BenchmarkRanges compares the server's CPU time for a file in ranges of 64 KiB with that for one GET.
// The files have 256 MiB, and half of that when quantised. Each reading has a new server.
func BenchmarkRanges(b *testing.B) {
	model := modeltest.New(1, 30, 8192)
	store := storeAfter(b, []string{"add", model.Dir(b), "alone"}, []string{"add", model.Tune(1, 2e-4).Dir(b), "delta"},
		[]string{"add", model.QuantisedDir(b, modeltest.Q8), "derived"})
	for name, file := range map[string]string{"alone": "model.safetensors", "delta": "model.safetensors", "derived": "model.gguf"} {
		path := "/" + name + "/resolve/main/" + file
		cost := func(read func(s downloadServer)) float64 {
			s, stop := startDownloadServer(b, store)
			defer stop()
			s.get(path, "0-0")
			before := s.cpuSeconds()
			read(s)
			return s.cpuSeconds() - before
		}
		var size int64
		var whole, ranged []float64
		for range 3 {
			whole = append(whole, cost(func(s downloadServer) { size = s.get(path, "") }))
			ranged = append(ranged, cost(func(s downloadServer) {
				for at := int64(0); at < size; {
					at += s.get(path, fmt.Sprint(at, "-", at+64<<10-1))
				}
			}))
		}
		b.ReportMetric(median(ranged)/median(whole), name+"-ratio")
		b.ReportMetric(median(whole)/float64(size)*1e9, name+"-CPU-s/GB")
	}
}

// BenchmarkSlowDownloads compares the time of config.json, and of a fast download, beside 1,000 clients
// that each take 32 KiB a second with their time on an idle server. They start at random places in a file of 256 MiB,
// so most lose their chunk between two writes.
func BenchmarkSlowDownloads(b *testing.B) {
	const readers, size, weights = 1000, 256 << 20, "/m/resolve/main/model.safetensors"
	dir := b.TempDir()
	writeLarge(filepath.Join(dir, "model.safetensors"), size>>20)
	must(0, os.WriteFile(filepath.Join(dir, "config.json"), []byte("{}"), 0o666))
	s, _ := startDownloadServer(b, storeAfter(b, []string{"add", dir, "m"}))
	measure := func() (small, large float64) {
		var times []float64
		for range 301 {
			time.Sleep(10 * time.Millisecond)
			times = append(times, seconds(func() { s.get("/m/resolve/main/config.json", "") }))
		}
		return median(times), seconds(func() { s.get(weights, "") })
	}
	idleSmall, idleLarge := measure()

	var reading sync.WaitGroup
	var started, dropped, taken atomic.Int64
	var done atomic.Bool
	random := rand.New(rand.NewPCG(1, 1))
	for range readers {
		conn := dialSlowly(strings.TrimPrefix(s.url, "http://"))
		defer conn.Close()
		must(fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: localhost\r\nRange: bytes=%d-\r\n\r\n", weights, random.IntN(size-16<<20)))
		reading.Go(func() {
			buf := make([]byte, 8<<10)
			for first := true; !done.Load(); first = false {
				if _, err := io.ReadFull(conn, buf); err != nil {
					dropped.Add(1)
					return
				} else if first {
					started.Add(1)
				}
				taken.Add(int64(len(buf)))
				time.Sleep(250 * time.Millisecond)
			}
		})
		time.Sleep(2 * time.Millisecond)
	}
	for started.Load()+dropped.Load() < readers {
		time.Sleep(100 * time.Millisecond)
	}
	time.Sleep(3 * time.Second) // their sockets fill
	before, takenBefore, began := s.cpuSeconds(), taken.Load(), time.Now()
	time.Sleep(3 * time.Second)
	b.ReportMetric((s.cpuSeconds()-before)/time.Since(began).Seconds(), "cores")
	b.ReportMetric(float64(taken.Load()-takenBefore)/readers/1024/time.Since(began).Seconds(), "slow-KiB/s")
	small, large := measure()
	done.Store(true)
	reading.Wait()
	b.ReportMetric(small/idleSmall, "small-ratio")
	b.ReportMetric(1000*idleSmall, "idle-ms")
	b.ReportMetric(large/idleLarge, "large-ratio")
	b.ReportMetric(float64(dropped.Load()), "dropped")
}

// dialSlowly returns a connection with the segments and the window of a slow link. On
// loopback's own, the kernel would take megabytes from the server for each reader.
func dialSlowly(addr string) net.Conn {
	dialer := net.Dialer{Control: func(_, _ string, c syscall.RawConn) error {
		return c.Control(func(fd uintptr) {
			must(0, syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF, 16<<10))
			must(0, syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_MAXSEG, 1460))
		})
	}}
	return must(dialer.Dial("tcp", addr))
}
